// A box to write a message in: it grows with its text, Enter sends, and a reload loses nothing.

import { inTab } from "./storage.js";

/** Whether a key belongs to an input method. Safari ends the composition before it reports the
 * Enter that did so, and only the code 229 tells. @param {KeyboardEvent} event */
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}

/** @param {string} name */
export function draftOf(name) {
  return inTab.get(`draft.${name}`);
}

export class TextBox {
  #name = "";

  /** @param {HTMLTextAreaElement} area @param {() => void} submit */
  constructor(area, submit) {
    this.area = area;
    area.addEventListener("input", () => this.#changed());
    area.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
      // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
      if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      submit();
    });
  }

  /** Shows the draft of this name, and keeps what is typed under it.
   * @param {string} name @param {string} [initial]  for when there is no draft */
  open(name, initial = "") {
    this.#name = name;
    this.text = draftOf(name) || initial;
  }

  get text() {
    return this.area.value;
  }

  set text(text) {
    this.area.value = text;
    this.#changed();
  }

  #changed() {
    if (this.#name) inTab.set(`draft.${this.#name}`, this.text);
    if (CSS.supports("field-sizing", "content")) return;
    requestAnimationFrame(() => {
      this.area.style.height = "auto";
      this.area.style.height = `${this.area.scrollHeight}px`;
    });
  }
}
