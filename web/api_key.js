// The API key, and the dialog that asks for it.

import { find } from "./dom.js";
import { inBrowser, inTab } from "./storage.js";

const NAME = "api_key";

/** @type {Promise<boolean> | null} */
let asking = null;

export function apiKey() {
  return inTab.get(NAME) || inBrowser.get(NAME);
}

export function forgetKey() {
  for (const place of [inTab, inBrowser]) place.set(NAME, "");
}

/** Requests that are refused together share one dialog.
 * @returns {Promise<boolean>} whether the user gave a key */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = find("#key-dialog");
    const input = find("#key");
    find("#key-refused").hidden = !apiKey();
    find("#key-cancel").onclick = () => dialog.close();
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) {
        forgetKey();
        (find("#key-remember").checked ? inBrowser : inTab).set(NAME, input.value.trim());
      }
      input.value = "";
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}
