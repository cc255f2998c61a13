// The pictures that will go with the next message: chosen, pasted or dropped.

import { isPicture } from "./conversation.js";
import { find, fromTemplate } from "./dom.js";
import { notify } from "./notices.js";
import { nameOf, previewOf, readPicture } from "./pictures.js";
import { inTab } from "./storage.js";

/** @typedef {import("./conversation.js").Picture} Picture */

export class Tray {
  /** @type {Promise<void> | null} set while files are being read */
  reading = null;
  #name = "";

  constructor() {
    const chooser = find("#attach-file");
    find("#attach").addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      this.#add([...chooser.files]);
      chooser.value = "";
    });
    find("#prompt").addEventListener("paste", (/** @type {ClipboardEvent} */ event) => {
      const { files, types } = event.clipboardData ?? new DataTransfer();
      // Office programs add a picture of the text that was copied.
      if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html")))
        return;
      event.preventDefault();
      this.#add([...files]);
    });
    for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
      addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault(); // or the browser would leave the page for the file
        find("#composer").classList.toggle("dropping", type === "dragover");
        if (type === "drop") this.#add([...event.dataTransfer.files]);
      });
    }
  }

  /** Shows those of the draft of this name. @param {string} name */
  open(name) {
    this.#name = name;
    this.#draw();
  }

  get pictures() {
    return kept(this.#name);
  }

  set pictures(pictures) {
    keep(this.#name, pictures);
    this.#draw();
  }

  /** @param {File[]} files */
  #add(files) {
    if (find("#attach").hidden) return notify("This model reads only text.");
    const name = this.#name;
    const earlier = this.reading;
    const reading = (async () => {
      await earlier;
      const problems = [];
      for (const file of files) {
        try {
          const picture = await readPicture(file);
          keep(name, [...kept(name), picture]);
        } catch (error) {
          problems.push(`${file.name} was not added: ${/** @type {Error} */ (error).message}.`);
        }
      }
      if (problems.length > 0) notify(problems.join(" "));
      this.#draw();
    })().finally(() => {
      if (this.reading === reading) this.reading = null;
    });
    this.reading = reading;
    find("#prompt").focus();
  }

  #draw() {
    const items = this.pictures.map((picture, index) => {
      const item = fromTemplate("tray-item");
      item.prepend(previewOf(picture));
      const remove = find("button", item);
      remove.setAttribute("aria-label", `Remove ${nameOf(picture)}`);
      remove.onclick = () => {
        this.pictures = this.pictures.toSpliced(index, 1);
        find("#prompt").focus();
      };
      return item;
    });
    find("#tray").replaceChildren(...items);
  }
}

/** @param {string} name @returns {Picture[]} */
function kept(name) {
  try {
    return JSON.parse(inTab.get(`pictures.${name}`)).filter(isPicture);
  } catch {
    return [];
  }
}

/** @param {string} name @param {Picture[]} pictures */
function keep(name, pictures) {
  inTab.set(`pictures.${name}`, ""); // so that no older list outlives one that is too large
  if (pictures.length > 0) inTab.set(`pictures.${name}`, JSON.stringify(pictures));
}
