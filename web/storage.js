// Short texts by name, in Web Storage. What the browser refuses is kept until the page closes.

const PREFIX = "synod.";

class Texts {
  /** @type {Map<string, string>} */
  #refused = new Map();
  #area;

  /** @param {() => Storage} area  throws where the user has blocked storage */
  constructor(area) {
    this.#area = area;
  }

  /** @param {string} name @returns {string} "" if there is none */
  get(name) {
    try {
      return this.#refused.get(name) ?? this.#area().getItem(PREFIX + name) ?? "";
    } catch {
      return "";
    }
  }

  /** @param {string} name @param {string} text  "" removes it @returns {boolean} if it is stored */
  set(name, text) {
    try {
      if (text) this.#area().setItem(PREFIX + name, text);
      else this.#area().removeItem(PREFIX + name);
      this.#refused.delete(name);
      return true;
    } catch {
      this.#refused.set(name, text);
      return false;
    }
  }

  /** @param {string} start @returns {string[]} the stored names that begin so */
  names(start) {
    try {
      const keys = Object.keys(this.#area()).filter((key) => key.startsWith(PREFIX + start));
      return keys.map((key) => key.slice(PREFIX.length));
    } catch {
      return [];
    }
  }
}

export const inBrowser = new Texts(() => localStorage);
export const inTab = new Texts(() => sessionStorage);
