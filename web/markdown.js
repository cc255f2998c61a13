// Shows Markdown that is still being written, changing only the nodes that must change.

import { patch, shape } from "./dom.js";
import { cellsOf, parseBlocks } from "./markdown_blocks.js";
import { parseInline } from "./markdown_inline.js";

/** @typedef {import("./dom.js").Shape} Shape */
/** @typedef {import("./markdown_blocks.js").Block} Block */

/** @param {Block} block @returns {Shape} */
function codeShape({ lines, marker, language }) {
  let count = lines.length;
  while (!marker && lines[count - 1].trim() === "") count--;
  const copy = shape("button", [], {
    type: "button",
    class: "copy-code",
    "aria-label": "Copy code",
  });
  const head = shape("div", [shape("span", [language || "text"]), copy], { class: "code-head" });
  const code = shape("code", [lines.slice(0, count).join("\n")]);
  return shape("div", [head, shape("pre", [code], { tabindex: "0" })], { class: "code" });
}

/** @param {Block} block @param {boolean} growing @returns {Shape} */
function tableShape({ lines, alignments = [] }, growing) {
  const rows = lines.map((line, row) => {
    const cells = cellsOf(line);
    const last = growing && row === lines.length - 1 ? cells.length - 1 : -1;
    const cellShape = (/** @type {string} */ alignment, /** @type {number} */ i) =>
      shape(row ? "td" : "th", parseInline(cells[i] ?? "", i === last), { class: alignment });
    return shape("tr", alignments.map(cellShape));
  });
  const table = shape("table", [shape("thead", rows.slice(0, 1)), shape("tbody", rows.slice(1))]);
  return shape("div", [table], { class: "table", tabindex: "0" });
}

/** @param {Block} block @param {Block | null} growing @returns {Shape} */
function blockShape(block, growing) {
  const children = block.children.map((child) => blockShape(child, growing));
  const { number } = block;
  switch (block.kind) {
    case "paragraph":
      return shape("p", parseInline(block.lines.join("\n"), block === growing), { dir: "auto" });
    case "heading":
      return shape(`h${number}`, parseInline(block.lines.join("\n")), { dir: "auto" });
    case "list":
      if (number === undefined) return shape("ul", children);
      return shape("ol", children, { start: `${number}` });
    case "item":
      return shape("li", children);
    case "code":
      return codeShape(block);
    case "table":
      return tableShape(block, block === growing);
    case "rule":
      return shape("hr");
    default:
      return shape("blockquote", children);
  }
}

/** Parses without the last lines if they cannot yet say what they are: a line of marks alone, or
 * what may be the head of a table. @param {string} text */
function parseUnfinished(text) {
  const lastLine = text.lastIndexOf("\n") + 1;
  const undecided = /^[\s\d#>*+=_~`|:.)-]{0,400}$/.test(text.slice(lastLine));
  const parsed = parseBlocks(undecided ? text.slice(0, lastLine) : text);
  const { open } = parsed;
  if (open?.kind === "paragraph" && open.lines.at(-1)?.startsWith("|")) {
    open.lines.pop();
    if (open.lines.length === 0 && parsed.blocks.at(-1) === open) parsed.blocks.pop();
  }
  return parsed;
}

export class MarkdownView {
  #text = "";
  #growing = false;
  // The blocks before this offset can no longer change, and are the element's first nodes.
  #settledText = 0;
  #settledNodes = 0;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
  }

  /** @param {string} text @param {boolean} growing  whether later calls will only add to `text` */
  show(text, growing) {
    if (growing === this.#growing && text === this.#text) return;
    if (!growing || !this.#growing) this.#settledText = this.#settledNodes = 0;
    [this.#text, this.#growing] = [text, growing];

    const tail = text.slice(this.#settledText);
    const { blocks, open } = growing ? parseUnfinished(tail) : parseBlocks(tail);
    const shapes = blocks.map((block) => blockShape(block, growing ? open : null));
    patch(this.element, shapes, this.#settledNodes);
    // The last block's first line may be unfinished, and yet turn out to continue the one before.
    if (blocks.length > 2) {
      this.#settledText += blocks[blocks.length - 2].start;
      this.#settledNodes += blocks.length - 2;
    }
  }
}
