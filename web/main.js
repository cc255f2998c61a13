// The page: joins the library, the views and the running replies. The URL's hash names the open
// conversation. A reply goes on while another conversation is open.

import { addMessage, branchOf, newConversation, otherParts } from "./conversation.js";
import { find } from "./dom.js";
import { Library } from "./library.js";
import { announce, notify } from "./notices.js";
import { nameOf } from "./pictures.js";
import { Reply } from "./reply.js";
import { checkServer, chosenModel } from "./server_status.js";
import { requestSettings, setUpSettings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { TextBox, isComposing } from "./text_box.js";
import { Transcript } from "./transcript.js";
import { exportFile } from "./transfer.js";
import { Tray } from "./tray.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */

const LEAST_PAUSE_MS = 30;
const PAUSE_PER_DRAWING = 4; // so that drawing takes at most a fifth of the time

/** @type {Conversation | null} null until a new one has its first message */
let current = null;
let openedId = "";
/** @type {Map<Conversation | null, Reply>} */
const replies = new Map();
let drawingTimer = 0;
let pauseMs = LEAST_PAUSE_MS;

const library = new Library();
const sidebar = new Sidebar(library);
const composer = new TextBox(find("#prompt"), send);
const tray = new Tray();
const transcript = new Transcript({
  edit(message, text) {
    if (!current) return;
    const edited = addMessage(current, message.parent, "user", text);
    edited.content.unshift(...otherParts(message));
    answer(current, edited.id);
  },
  retry(message) {
    if (current) answer(current, message.parent);
  },
  choose(version) {
    if (!current) return;
    current.current = version.id;
    library.save(current);
    draw();
    transcript.focusVersions(version);
  },
});

/** @param {Conversation | null} conversation */
function hashOf(conversation) {
  return conversation ? `#${encodeURIComponent(conversation.id)}` : "#";
}

function draw() {
  const reply = replies.get(current);
  transcript.show(current, reply);
  sidebar.show(current);
  document.title = current ? `${current.title} · Synod` : "Synod";
  if (!reply && document.activeElement === find("#stop")) composer.area.focus();
  find("#send").hidden = Boolean(reply);
  find("#stop").hidden = !reply;
  find("#unsaved").hidden = !library.failure;
  find("#unsaved-reason").textContent = library.failure;
}

function drawReplySoon() {
  drawingTimer ||= setTimeout(() => {
    const start = performance.now();
    transcript.show(current, replies.get(current), true);
    pauseMs = Math.max(LEAST_PAUSE_MS, PAUSE_PER_DRAWING * (performance.now() - start));
    drawingTimer = 0;
  }, pauseMs);
}

function focusComposer() {
  if (!matchMedia("(pointer: coarse)").matches) composer.area.focus(); // or a keyboard slides in
}

/** @param {Conversation | null} conversation */
function open(conversation) {
  current = conversation;
  openedId = conversation?.id ?? "new";
  composer.open(openedId);
  tray.open(openedId);
  draw();
  transcript.follow();
  focusComposer();
}

function openFromUrl() {
  const named = [...library.conversations.values()].find((one) => hashOf(one) === location.hash);
  if (location.hash && !named) notify("This browser has no readable conversation at that address.");
  open(named ?? null);
}

/** @param {Conversation} conversation @param {string | null} parent */
async function answer(conversation, parent) {
  const model = chosenModel();
  const reply = new Reply(conversation, parent, { ...(model && { model }), ...requestSettings() });
  replies.set(conversation, reply);
  library.save(conversation);
  draw();
  transcript.follow();
  focusComposer();
  announce("The model is replying.");
  await reply.run(() => {
    library.saveSoon(conversation);
    if (conversation === current) drawReplySoon();
  });
  replies.delete(conversation);
  library.save(conversation);
  draw();
  announce(reply.message.error ?? "The reply has ended.");
  // After a dialog for the key was dismissed, looking again would bring it straight back.
  if (reply.failure?.status !== 401) checkServer();
}

function send() {
  if (tray.reading) return void tray.reading.then(send);
  const { text } = composer;
  const { pictures } = tray;
  if ((!text.trim() && pictures.length === 0) || replies.has(current)) return;
  composer.text = "";
  tray.pictures = [];
  const conversation = current ?? newConversation(text.trim() || nameOf(pictures[0]));
  const parent = branchOf(conversation).at(-1)?.message.id ?? null;
  const message = addMessage(conversation, parent, "user", text);
  message.content.unshift(...pictures);
  if (!current) {
    library.add(conversation);
    history.pushState(null, "", hashOf(conversation));
    open(conversation);
  }
  answer(conversation, message.id);
}

function followLibrary() {
  for (const [conversation, reply] of replies) {
    if (conversation && !library.has(conversation)) reply.stop();
  }
  const deleted = current && !library.has(current);
  // One that had to be saved as a copy has a new id. Either way, what was being typed comes along.
  if (deleted || (current && current.id !== openedId)) {
    const { text } = composer;
    const { pictures } = tray;
    composer.text = "";
    tray.pictures = [];
    open(deleted ? null : current);
    tray.pictures = [...tray.pictures, ...pictures];
    composer.text = [composer.text, text].filter(Boolean).join("\n\n");
    history.replaceState(null, "", hashOf(current));
  }
  draw();
}

setUpSettings();
checkServer();
find("#composer").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  send();
});
find("#stop").addEventListener("click", () => replies.get(current)?.stop());
find("#unsaved-retry").addEventListener("click", () => library.saveAll());
find("#unsaved-export").addEventListener("click", () => exportFile(library.records()));
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || isComposing(event) || document.querySelector("dialog[open]"))
    return;
  replies.get(current)?.stop();
});

await library.open();
library.addEventListener("change", followLibrary);
addEventListener("hashchange", openFromUrl);
openFromUrl();
find("#composer fieldset").disabled = false;
focusComposer();
