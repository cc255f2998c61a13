// The settings. Each control with a `data-setting` is stored by itself, as it is typed, so that
// two tabs cannot undo each other's changes. An empty one leaves the choice to the server.

import { apiKey, forgetKey } from "./api_key.js";
import { find } from "./dom.js";
import { inBrowser } from "./storage.js";

const dialog = find("#settings");
const form = find("form", dialog);
/** @type {NodeListOf<HTMLInputElement>} */
const controls = document.querySelectorAll("[data-setting]");
const numbers = [...controls].filter((control) => control.type === "number");

function applyTheme() {
  document.documentElement.dataset.theme = find("#theme").value;
}

function load() {
  for (const control of controls) control.value = inBrowser.get(`setting.${control.name}`);
  applyTheme();
}

/** @returns {Record<string, unknown>} `system`, and fields of a request */
export function requestSettings() {
  const given = numbers.filter((control) => control.value && control.validity.valid);
  /** @type {Record<string, unknown>} */
  const settings = Object.fromEntries(
    given.map((control) => [control.name, Number(control.value)]),
  );
  if (find("#system").value.trim()) settings.system = find("#system").value;
  if (find("#thinking").value) settings.enable_thinking = find("#thinking").value === "on";
  return settings;
}

/** @param {Record<string, unknown>} defaults  the model's, by the names of a request's fields */
export function showDefaults(defaults) {
  for (const control of numbers) {
    const value = defaults[control.name];
    const known = typeof value === "number" && value >= 0;
    control.placeholder = known ? `${Number(value.toPrecision(6))}` : "Default";
  }
}

export function setUpSettings() {
  load();
  addEventListener("storage", ({ key }) => key?.startsWith("synod.setting.") && load());
  for (const control of controls) {
    control.addEventListener("input", () => {
      if (!control.validity.valid) return;
      const stored = inBrowser.set(`setting.${control.name}`, control.value);
      find("#settings-unsaved").hidden = stored;
      applyTheme();
    });
  }
  const forget = find("#forget-key");
  forget.addEventListener("click", () => {
    forgetKey();
    forget.hidden = true;
  });
  find("#open-settings").addEventListener("click", () => {
    forget.hidden = !apiKey();
    dialog.showModal();
  });
  dialog.addEventListener("cancel", (/** @type {Event} */ event) => {
    if (!form.reportValidity()) event.preventDefault();
  });
  dialog.addEventListener("close", load);
}
