// One reply that the server is writing, into a message.

import { streamChat } from "./api.js";
import { addMessage, isPicture, pathTo, textOf } from "./conversation.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {{total: number, cache: number, processed: number, time_ms: number}} Progress */

/** @param {Message} message */
function contentOf(message) {
  if (!message.content.some(isPicture)) return textOf(message);
  return message.content.flatMap(/** @returns {object} */ (part) => {
    const type = `${part.type}_url`;
    if (isPicture(part)) return { type, [type]: { url: part.url } };
    return part.type === "text" && part.text ? { type: "text", text: part.text } : [];
  });
}

/** Past reasoning goes back too: the model's template decides what to do with it.
 * @param {Message[]} history @param {unknown} system */
function requestMessages(history, system) {
  const messages = history
    .filter((message) => message.role === "user" || textOf(message))
    .map((message) => ({
      role: message.role,
      content: contentOf(message),
      reasoning_content: message.reasoning,
    }));
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

export class Reply {
  /** @type {Progress | null} how much of the prompt has been read */
  progress = null;
  /** @type {import("./api.js").ApiError | null} */
  failure = null;
  #controller = new AbortController();
  #reasoningSince = 0;
  #finish = "stop";

  /**
   * @param {Conversation} conversation @param {string | null} parent
   * @param {Record<string, unknown>} settings  `system`, and fields of the request
   */
  constructor(conversation, parent, settings) {
    this.history = pathTo(conversation, parent);
    this.message = addMessage(conversation, parent, "assistant", "");
    this.message.settings = settings;
  }

  stop() {
    this.#controller.abort();
  }

  /** Never throws: a failure becomes part of the message. @param {() => void} changed */
  async run(changed) {
    const { message } = this;
    const { signal } = this.#controller;
    const { system, ...fields } = message.settings ?? {};
    const messages = requestMessages(this.history, system);
    const body = { ...fields, messages, return_progress: true, timings_per_token: true };
    try {
      for await (const chunk of streamChat(body, signal)) {
        this.#take(chunk);
        changed();
      }
      message.finish = this.#finish;
    } catch (error) {
      message.finish = signal.aborted ? "stopped" : "error";
      if (!signal.aborted) {
        this.failure = /** @type {import("./api.js").ApiError} */ (error);
        message.error = this.failure.message;
      }
      this.stop();
    }
  }

  /** @param {any} chunk */
  #take(chunk) {
    const { message } = this;
    const { delta, finish_reason: finish } = chunk.choices?.[0] ?? {};
    if (chunk.model) message.model = chunk.model;
    if (chunk.timings) message.timings = chunk.timings;
    if (chunk.prompt_progress) this.progress = chunk.prompt_progress;
    if (delta?.reasoning_content) {
      this.#reasoningSince ||= performance.now();
      message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
      message.reasoning_ms = Math.round(performance.now() - this.#reasoningSince);
    }
    if (delta?.content) message.content[0].text += delta.content;
    if (finish) this.#finish = finish;
  }
}
