// The header: whether the server is ready, and which model will answer.

import { getJson } from "./api.js";
import { element, find, showText } from "./dom.js";
import { showDefaults } from "./settings.js";
import { inBrowser } from "./storage.js";

const POLL_MS = 1500;
const SETTING = "setting.model";

const picker = find("#model");
let timer = 0;

/** @returns {string | undefined} undefined where there is nothing to choose */
export function chosenModel() {
  return picker.hidden ? undefined : picker.value;
}

/** The defaults are only hints beside the settings, so a failure here is not worth a message. */
async function readDefaults() {
  const model = chosenModel();
  const query = model ? `?${new URLSearchParams({ model, autoload: "false" })}` : "";
  const props = await getJson(`props${query}`).catch(() => null);
  if (model === chosenModel()) showDefaults(props?.default_generation_settings?.params ?? {});
}

/** @param {string[]} names */
function showModels(names) {
  const wanted = picker.value || inBrowser.get(SETTING);
  picker.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
  if (names.includes(wanted)) picker.value = wanted;
  picker.hidden = names.length < 2;
  showText(find("#model-name"), names.length === 1 ? names[0] : "");
}

/** @param {string} state @param {string} text */
function showState(state, text) {
  find("#server").dataset.state = state;
  showText(find("#server-state"), text);
}

/** Looks at the server, and goes on looking until it is ready. */
export async function checkServer() {
  let again = false;
  try {
    await getJson("health");
    showModels((await getJson("v1/models")).data.map((/** @type {any} */ model) => model.id));
    showState("ready", "");
    await readDefaults();
  } catch (error) {
    const { status, message } = /** @type {import("./api.js").ApiError} */ (error);
    if (status === 503) showState("loading", message);
    else if (status === 401) showState("failed", "Needs an API key");
    else showState("failed", status ? message : "Not connected");
    again = status !== 401;
  }
  clearTimeout(timer);
  if (again) timer = setTimeout(checkServer, POLL_MS);
}

export function isServerReady() {
  return find("#server").dataset.state === "ready";
}

picker.addEventListener("change", () => {
  inBrowser.set(SETTING, picker.value);
  readDefaults();
});
