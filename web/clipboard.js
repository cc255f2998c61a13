import { element } from "./dom.js";
import { announce, notify } from "./notices.js";

/** `navigator.clipboard` is missing from pages that come over plain HTTP from another machine.
 * @param {string} text */
function copyBySelection(text) {
  const area = /** @type {HTMLTextAreaElement} */ (element("textarea", { class: "unseen" }, text));
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  return copied;
}

/** @param {string} text @param {HTMLElement} button  shows for a moment that it worked */
export async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const copied = copyBySelection(text);
    button.focus();
    if (!copied) return notify("The browser refused to copy. Select the text and copy it by hand.");
  }
  announce("Copied.");
  button.dataset.copied = "";
  setTimeout(() => delete button.dataset.copied, 1500);
}
