// One message on the page, with its buttons.

import { copy } from "./clipboard.js";
import { isEmpty, isPicture, otherParts, textOf } from "./conversation.js";
import { find, fromTemplate, showText } from "./dom.js";
import { describeProgress, describePrompt, describeSpeed, duration } from "./figures.js";
import { MarkdownView } from "./markdown.js";
import { previewOf } from "./pictures.js";
import { TextBox, draftOf, isComposing } from "./text_box.js";

/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {import("./reply.js").Reply} Reply */
/**
 * @typedef {object} Actions
 * @property {(message: Message, text: string) => void} edit
 * @property {(message: Message) => void} retry
 * @property {(version: Message) => void} choose
 */

const GLIMPSE_LETTERS = 160;

class MessageView {
  /** @type {Message[]} */
  #versions = [];

  /** @param {Message} message @param {Actions} actions */
  constructor(message, actions) {
    this.message = message;
    this.element = fromTemplate(`${message.role}-message`);
    this.element.dataset.id = message.id;
    this.pictures = message.content.filter(isPicture);
    this.part(".pictures").append(...this.pictures.map(previewOf));
    this.part(".actions").prepend(fromTemplate("versions"));
    const step = (/** @type {number} */ by) =>
      actions.choose(this.#versions[this.#versions.indexOf(message) + by]);
    this.part(".previous").onclick = () => step(-1);
    this.part(".next").onclick = () => step(1);
    this.part(".copy").onclick = () => copy(textOf(message), this.part(".copy"));
  }

  /** @param {string} selector */
  part(selector) {
    return find(selector, this.element);
  }

  /** @param {Message[]} versions @param {Reply | undefined} reply  the conversation's running one */
  update(versions, reply) {
    this.#versions = versions;
    const place = versions.indexOf(this.message);
    this.part(".versions").hidden = versions.length < 2;
    showText(this.part(".place"), `${place + 1} / ${versions.length}`);
    this.part(".previous").disabled = Boolean(reply) || place === 0;
    this.part(".next").disabled = Boolean(reply) || place === versions.length - 1;
    this.part(".copy").hidden = !textOf(this.message);
    const unknown = otherParts(this.message).filter((part) => !isPicture(part));
    const kinds = unknown.map((part) => part.type);
    const others = `Kept, but neither shown nor sent by this version: ${kinds.join(", ")}.`;
    showText(this.part(".other-parts"), kinds.length > 0 ? others : "");
  }
}

class UserView extends MessageView {
  /** @param {Message} message @param {Actions} actions */
  constructor(message, actions) {
    super(message, actions);
    this.form = this.part("form");
    this.box = new TextBox(this.part("textarea"), () => this.form.requestSubmit());
    this.part(".edit").onclick = () => {
      this.#openEditor();
      this.box.area.focus();
    };
    this.part(".cancel").onclick = () => this.#closeEditor();
    this.form.onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Escape" || isComposing(event)) return;
      event.stopPropagation();
      this.#closeEditor();
    };
    this.form.onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      const { text } = this.box;
      if ((!text.trim() && this.pictures.length === 0) || this.part(".resend").disabled) return;
      this.#closeEditor();
      actions.edit(message, text);
    };
    if (draftOf(message.id)) this.#openEditor();
  }

  #openEditor() {
    this.element.classList.add("editing");
    this.box.open(this.message.id, textOf(this.message));
  }

  #closeEditor() {
    this.box.text = "";
    this.element.classList.remove("editing");
    this.part(".edit").focus();
  }

  /** @param {Message[]} versions @param {Reply | undefined} reply */
  update(versions, reply) {
    super.update(versions, reply);
    showText(this.part(".text"), textOf(this.message));
    this.part(".resend").disabled = Boolean(reply);
  }
}

/** @param {Message} message @returns {string} what to say of a reply that is not being written */
function endingOf(message) {
  switch (message.finish) {
    case "error":
      return "";
    case "stopped":
      return "Stopped.";
    case "length":
      return "Cut off at the limit of tokens, or at the end of the context.";
    default:
      if (!message.finish) return "Unfinished: its page was closed, or another tab is writing it.";
      return isEmpty(message) ? "The model gave an empty reply." : "";
  }
}

class AssistantView extends MessageView {
  #thinking = false;

  /** @param {Message} message @param {Actions} actions */
  constructor(message, actions) {
    super(message, actions);
    this.text = new MarkdownView(this.part(".text"));
    this.thoughts = new MarkdownView(this.part(".thoughts"));
    this.reasoning = this.part(".reasoning");
    this.reasoning.ontoggle = () => this.#showReasoning();
    this.part(".retry").onclick = () => actions.retry(message);
    this.element.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLElement) || !target.matches(".copy-code")) return;
      copy(target.closest(".code")?.querySelector("code")?.textContent ?? "", target);
    });
  }

  /** @param {Message[]} versions @param {Reply | undefined} reply */
  update(versions, reply) {
    super.update(versions, reply);
    const { message } = this;
    const running = reply?.message === message;
    this.element.setAttribute("aria-busy", `${running}`);
    this.#thinking = running && !textOf(message);
    this.#showReasoning();
    this.text.show(textOf(message), running);
    this.#showWaiting(running && isEmpty(message) ? reply : undefined);

    showText(this.part(".ending"), running ? "" : endingOf(message));
    showText(this.part(".error"), message.error ?? "");
    this.part(".retry").disabled = Boolean(reply);
    const timings = message.timings ?? {};
    showText(this.part(".speed"), describeSpeed(timings));
    this.part(".speed").title = [message.model, describePrompt(timings)].filter(Boolean).join("\n");
  }

  /** @param {Reply | undefined} reply */
  #showWaiting(reply) {
    this.part(".waiting").hidden = !reply;
    if (!reply) return;
    const { progress } = reply;
    showText(this.part(".waiting span"), progress ? describeProgress(progress) : "Waiting…");
    if (progress?.total) this.part("progress").value = progress.processed / progress.total;
  }

  #showReasoning() {
    const text = this.message.reasoning ?? "";
    const { open } = this.reasoning;
    this.reasoning.hidden = text.trim() === "";
    this.reasoning.classList.toggle("thinking", this.#thinking);
    const time = duration(Number(this.message.reasoning_ms) || 0);
    showText(this.part("summary .label"), this.#thinking ? "Thinking" : `Thought for ${time}`);
    showText(this.part(".glimpse"), this.#thinking && !open ? text.slice(-GLIMPSE_LETTERS) : "");
    if (open) this.thoughts.show(text, this.#thinking);
  }
}

/** @param {Message} message @param {Actions} actions @returns {MessageView} */
export function newMessageView(message, actions) {
  return new (message.role === "user" ? UserView : AssistantView)(message, actions);
}
