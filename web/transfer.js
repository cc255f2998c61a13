// Conversations to and from a file.

import { problemOf } from "./conversation.js";
import { element } from "./dom.js";

const FORMAT = "synod-conversations";

/** @param {unknown[]} conversations */
export function exportFile(conversations) {
  const text = JSON.stringify({ format: FORMAT, conversations }, null, 2);
  const href = URL.createObjectURL(new Blob([text, "\n"], { type: "application/json" }));
  const day = new Date().toISOString().slice(0, 10);
  element("a", { href, download: `${FORMAT}-${day}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {File} file @param {import("./library.js").Library} library
 * @returns {Promise<string>} what happened, for the user
 */
export async function importFile(file, library) {
  let contents;
  try {
    contents = JSON.parse(await file.text());
  } catch (error) {
    return `${file.name} could not be read as JSON: ${/** @type {Error} */ (error).message}`;
  }
  if (contents?.format !== FORMAT || !Array.isArray(contents.conversations)) {
    return `${file.name} is not a file of conversations that this page exported.`;
  }
  const problems = [];
  for (const [index, record] of contents.conversations.entries()) {
    const problem = problemOf(record);
    if (problem) problems.push(` Number ${index + 1} is ${problem}.`);
    else await library.add(record);
  }
  const { length } = contents.conversations;
  const summary = `Imported ${length - problems.length} of ${length} from ${file.name}.`;
  return summary + problems.slice(0, 5).join("");
}
