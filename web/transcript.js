// The messages of the open conversation. It follows a reply's end unless the user scrolls away.

import { branchOf } from "./conversation.js";
import { arrange, find } from "./dom.js";
import { newMessageView } from "./message_view.js";

/** @typedef {import("./conversation.js").Message} Message */

const NEAR_END_PX = 8;

export class Transcript {
  #scroller = find("#scroller");
  /** @type {Map<Message, ReturnType<typeof newMessageView>>} */
  #views = new Map();
  #following = true;
  #top = 0;
  #actions;

  /** @param {import("./message_view.js").Actions} actions */
  constructor(actions) {
    this.#actions = actions;
    this.#scroller.addEventListener("scroll", () => this.#noteScrolling());
    find("#to-end").addEventListener("click", () => this.follow());
    // Unfolding the reasoning is a wish to read it from its start.
    find("#messages").addEventListener("click", (/** @type {any} */ { target }) => {
      if (target.closest("details:not([open]) > summary")) this.#following = false;
    });
  }

  follow() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
    find("#to-end").hidden = true;
  }

  #noteScrolling() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    if (atEnd || scrollTop < this.#top) this.#following = atEnd;
    this.#top = scrollTop;
    find("#to-end").hidden = this.#following;
  }

  /**
   * @param {import("./conversation.js").Conversation | null} conversation
   * @param {import("./reply.js").Reply | undefined} reply
   * @param {boolean} [onlyReply]  nothing else has changed
   */
  show(conversation, reply, onlyReply = false) {
    this.#noteScrolling(); // its event comes only with the next frame
    const old = this.#views;
    this.#views = new Map();
    for (const { message, versions } of conversation ? branchOf(conversation) : []) {
      const view = old.get(message) ?? newMessageView(message, this.#actions);
      if (!onlyReply || !old.has(message) || message === reply?.message)
        view.update(versions, reply);
      this.#views.set(message, view);
    }
    const elements = [...this.#views.values()].map((view) => view.element);
    arrange(find("#messages"), elements);
    find("#welcome").hidden = elements.length > 0;
    if (this.#following) this.follow();
  }

  /** Gives the focus to the arrows of a version, for those that were pressed have gone.
   * @param {Message} message */
  focusVersions(message) {
    this.#views.get(message)?.part(".versions button:enabled").focus();
  }
}
