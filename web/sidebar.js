// The list of conversations, with export, import and delete.

import { arrange, find, fromTemplate, showText } from "./dom.js";
import { notify } from "./notices.js";
import { exportFile, importFile } from "./transfer.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */

const narrow = matchMedia("(max-width: 50rem)");

/** @param {string} title @returns {Promise<boolean>} */
function confirmDeletion(title) {
  const dialog = find("#delete-dialog");
  find("#delete-title").textContent = title;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(
    (resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "delete")),
  );
}

export class Sidebar {
  /** @type {Map<unknown, HTMLElement>} by record, or by key where the record is unreadable */
  #rows = new Map();
  #library;
  #isOpen = false;

  /** @param {import("./library.js").Library} library */
  constructor(library) {
    this.#library = library;
    this.#setOpen(!narrow.matches);
    narrow.addEventListener("change", () => this.#setOpen(!narrow.matches));
    find("#toggle-sidebar").onclick = () => {
      this.#setOpen(!this.#isOpen);
      if (narrow.matches) find("#new-chat").focus();
    };
    find("#shade").onclick = () => this.#closeDrawer();
    find("#sidebar").onclick = (/** @type {any} */ { target }) => {
      if (target.closest("a[href], #import")) this.#closeDrawer();
    };
    find("#sidebar").onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Escape" || !narrow.matches) return;
      event.stopPropagation();
      this.#closeDrawer();
    };

    const chooser = find("#import-file");
    find("#export-all").onclick = () => exportFile(library.records());
    find("#import").onclick = () => chooser.click();
    chooser.onchange = async () => {
      const [file] = chooser.files;
      chooser.value = "";
      if (file) notify(await importFile(file, library));
    };
  }

  /** @param {boolean} open */
  #setOpen(open) {
    this.#isOpen = open;
    document.body.dataset.sidebar = open ? "open" : "closed";
    find("#toggle-sidebar").setAttribute("aria-expanded", `${open}`);
    find("main").inert = open && narrow.matches;
  }

  #closeDrawer() {
    if (!narrow.matches) return;
    this.#setOpen(false);
    find("#toggle-sidebar").focus();
  }

  /** @param {Conversation | null} current */
  show(current) {
    const rows = new Map();
    const newestFirst = [...this.#library.conversations.values()].sort(
      (a, b) => b.updated - a.updated,
    );
    for (const conversation of newestFirst) {
      const row = this.#rows.get(conversation) ?? this.#newRow(conversation, () => conversation.id);
      find("a", row).href = `#${encodeURIComponent(conversation.id)}`;
      find("a", row).setAttribute("aria-current", conversation === current ? "page" : "false");
      rows.set(conversation, row);
    }
    for (const [key, { record, problem }] of this.#library.unreadable) {
      const row = this.#rows.get(key) ?? this.#newRow(record, () => key);
      showText(find(".problem", row), `Cannot be opened: ${problem}`);
      rows.set(key, row);
    }
    this.#rows = rows;
    arrange(find("#conversations"), [...rows.values()]);
    find("#no-conversations").hidden = rows.size > 0;
    find("#export-all").disabled = rows.size === 0;
  }

  /** @param {any} record @param {() => IDBValidKey} key  a conversation's id can change */
  #newRow(record, key) {
    const row = fromTemplate("conversation-row");
    const title = (typeof record?.title === "string" && record.title) || "Untitled";
    find(".title", row).textContent = find("a", row).title = title;
    find(".export", row).setAttribute("aria-label", `Export: ${title}`);
    find(".delete", row).setAttribute("aria-label", `Delete: ${title}`);
    find(".export", row).onclick = () => exportFile([record]);
    find(".delete", row).onclick = async () => {
      if (!(await confirmDeletion(title))) return;
      find("#new-chat").focus();
      await this.#library.remove(key()).catch((error) => {
        notify(`The browser could not delete the saved copy: ${error?.message}`);
      });
    };
    return row;
  }
}
