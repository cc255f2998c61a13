// Tells the user what has happened.

import { find } from "./dom.js";

/** Stays until it is dismissed. @param {string} text */
export function notify(text) {
  find("#notice-text").textContent = text;
  find("#notice").hidden = false;
}

/** For screen readers alone. @param {string} text */
export function announce(text) {
  find("#announcer").textContent = text;
}

find("#notice button").addEventListener("click", () => (find("#notice").hidden = true));
