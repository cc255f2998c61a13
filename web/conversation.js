// A conversation, as it is stored: docs/chat-page.md describes the format.
// Messages form a tree and are never changed once finished, so two copies can always be merged.

export const VERSION = 1;

/** @typedef {{type: string, text?: string}} Part */
/** @typedef {{type: "image" | "video", url: string, name?: string}} Picture */
/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} parent
 * @property {"user" | "assistant"} role
 * @property {number} created
 * @property {Part[]} content
 * @property {string} [reasoning]
 * @property {number} [reasoning_ms]
 * @property {string} [model]
 * @property {Record<string, unknown>} [settings]
 * @property {Record<string, number>} [timings]
 * @property {string} [finish]  "stop", "length", "stopped" or "error"; absent while it is written
 * @property {string} [error]
 */
/**
 * @typedef {object} Conversation
 * @property {number} version
 * @property {string} id
 * @property {string} title
 * @property {number} created
 * @property {number} updated
 * @property {string | null} current  a message of the branch that is shown
 * @property {Message[]} messages  each after its parent
 */

const TITLE_LETTERS = 80;

/** `crypto.randomUUID` is missing from pages that come over plain HTTP from another machine. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} firstText @returns {Conversation} */
export function newConversation(firstText) {
  const title = [...firstText.trim().replace(/\s+/g, " ")].slice(0, TITLE_LETTERS).join("");
  const created = Date.now();
  const empty = { current: null, messages: [] };
  return { version: VERSION, id: newId(), title, created, updated: created, ...empty };
}

/**
 * @param {Conversation} conversation @param {string | null} parent
 * @param {Message["role"]} role @param {string} text @returns {Message}
 */
export function addMessage(conversation, parent, role, text) {
  const content = [{ type: "text", text }];
  const message = { id: newId(), parent, role, created: Date.now(), content };
  conversation.messages.push(message);
  conversation.current = message.id;
  conversation.updated = message.created;
  return message;
}

/** @param {Message} message */
export function textOf(message) {
  return message.content.map((part) => (part.type === "text" ? part.text : "")).join("");
}

/** Only data URLs count, so that no imported file has the page or the server fetch anything.
 * @param {any} part @returns {part is Picture} */
export function isPicture(part) {
  const { type, url } = part;
  return ["image", "video"].includes(type) && typeof url === "string" && url.startsWith("data:");
}

/** @param {Message} message @returns {Part[]} pictures, and whatever a later release added */
export function otherParts(message) {
  return message.content.filter((part) => part.type !== "text");
}

/** @param {Message} message */
export function isEmpty(message) {
  return !textOf(message) && !message.reasoning && otherParts(message).length === 0;
}

/** @param {Conversation} conversation @param {string | null} id @returns {Message[]} first to last */
export function pathTo(conversation, id) {
  const path = [];
  for (const message of conversation.messages.toReversed()) {
    if (message.id !== id) continue;
    path.push(message);
    id = message.parent;
  }
  return path.reverse();
}

/**
 * The messages to show: those up to the current one, and from there the newest answer to each.
 * A message's versions are the edits or retries of it, less those that came to nothing.
 * @param {Conversation} conversation
 * @returns {{message: Message, versions: Message[]}[]}
 */
export function branchOf(conversation) {
  const oldestFirst = conversation.messages.toSorted((a, b) => a.created - b.created);
  const children = Map.groupBy(oldestFirst, (message) => message.parent);
  const path = pathTo(conversation, conversation.current);
  for (let next; (next = children.get(path.at(-1)?.id ?? null)?.at(-1)); ) path.push(next);
  return path.map((message) => ({
    message,
    versions: (children.get(message.parent) ?? []).filter(
      (other) => other === message || !isEmpty(other) || children.has(other.id),
    ),
  }));
}

/** A reply only grows, and then finishes. @param {Message} message */
function progressOf(message) {
  return message.finish ? Infinity : textOf(message).length + (message.reasoning?.length ?? 0);
}

/** Adds to `target` all that only `other` has, unknown fields included.
 * @param {Conversation} target @param {Conversation} other another copy of it */
export function merge(target, other) {
  const own = new Map(target.messages.map((message) => [message.id, message]));
  for (const message of other.messages) {
    const known = own.get(message.id);
    if (!known) target.messages.push(message);
    else if (progressOf(message) > progressOf(known)) Object.assign(known, message);
    else Object.assign(known, { ...message, ...known });
  }
  Object.assign(target, { ...other, ...target, updated: Math.max(target.updated, other.updated) });
}

/** @param {any} message @param {Set<string | null>} earlier */
function isMessage(message, earlier) {
  const isPart = (/** @type {any} */ part) =>
    typeof part?.type === "string" && (part.type !== "text" || typeof part.text === "string");
  const isOptionalText = (/** @type {string} */ name) => typeof (message[name] ?? "") === "string";
  return (
    typeof message?.id === "string" &&
    !earlier.has(message.id) &&
    earlier.has(message.parent) &&
    ["user", "assistant"].includes(message.role) &&
    Array.isArray(message.content) &&
    message.content.every(isPart) &&
    ["reasoning", "model", "finish", "error"].every(isOptionalText)
  );
}

/** @param {any} record @returns {string} why it cannot be opened, or "" if it can */
export function problemOf(record) {
  if (record?.version > VERSION) return "saved by a newer version of Synod";
  const whole =
    record?.version === VERSION &&
    typeof record.id === "string" &&
    record.id !== "" &&
    typeof record.title === "string" &&
    Number.isFinite(record.updated) &&
    Array.isArray(record.messages);
  if (!whole) return "damaged";
  /** @type {Set<string | null>} */
  const earlier = new Set([null]);
  for (const [index, message] of record.messages.entries()) {
    if (!isMessage(message, earlier)) return `damaged at message ${index + 1}`;
    earlier.add(message.id);
  }
  return "";
}
