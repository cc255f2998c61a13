// Markdown's block structure: CommonMark's, with tables, and without HTML or link definitions.
// One pass over the lines. Nesting and a table's width are bounded, which keeps the time linear.

/**
 * @typedef {object} Block
 * @property {"root" | "quote" | "list" | "item" | "paragraph" | "heading" | "code" | "table" |
 *   "rule"} kind
 * @property {number} start  the offset of its first line
 * @property {Block[]} children
 * @property {string[]} lines  a leaf's text; a table's rows, without the one of dashes
 * @property {string} marker  a list's bullet or delimiter; a code block's fence, if it has one
 * @property {number} indent  the columns that an item or a code block takes off its lines
 * @property {number} [number]  a heading's level; an ordered list's first number
 * @property {string} [language]
 * @property {string[]} [alignments]  of a table's columns: "left", "center", "right" or ""
 */

const DEEPEST = 32;
const MOST_COLUMNS = 100;

const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:([-+*])|(\d{1,9})([.)]))(?=[ \t]|$)/;
const FENCE = /^(?:`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^#{1,6}(?=[ \t]|$)/;
const UNDERLINE = /^(?:=+|-+)$/;

/** @param {string} line @returns {number} the columns of its leading space */
function indentOf(line) {
  let columns = 0;
  for (const letter of line) {
    if (letter === " ") columns += 1;
    else if (letter === "\t") columns += 4 - (columns % 4);
    else break;
  }
  return columns;
}

/** Takes off up to `columns` of space. Later tabs stay tabs, as a Makefile needs.
 * @param {string} line @param {number} columns */
function dedent(line, columns) {
  let at = 0;
  let taken = 0;
  for (; taken < columns && (line[at] === " " || line[at] === "\t"); at++) {
    taken += line[at] === " " ? 1 : 4 - (taken % 4);
  }
  return " ".repeat(Math.max(taken - columns, 0)) + line.slice(at);
}

/** @param {string} line */
function isRule(line) {
  return /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replace(/[ \t]/g, ""));
}

/** @param {string} row @returns {string[]} */
export function cellsOf(row) {
  const cells = row.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @param {string} header @param {string} dashes @returns {string[] | null} null for no table */
function alignmentsOf(header, dashes) {
  if (!header.includes("|") || !dashes.includes("|")) return null;
  const cells = cellsOf(dashes);
  if (cells.length === 0 || cells.length > MOST_COLUMNS) return null;
  if (!cells.every((cell) => /^:?-+:?$/.test(cell))) return null;
  if (cells.length !== cellsOf(header).length) return null;
  return cells.map((cell) => {
    if (cell.startsWith(":")) return cell.endsWith(":") ? "center" : "left";
    return cell.endsWith(":") ? "right" : "";
  });
}

class Parser {
  /** @type {Block} */
  root = { kind: "root", start: 0, children: [], lines: [], marker: "", indent: 0 };
  containers = [this.root]; // the open ones: quotes and items, for a list is its items' parent
  matched = 1; // how many of those the present line is in
  /** @type {Block | null} the open paragraph, code block or table */
  leaf = null;
  start = 0;
  previousStart = 0;

  /** @param {string} line @param {number} start */
  read(line, start) {
    [this.previousStart, this.start] = [this.start, start];
    let rest = this.continueContainers(line);
    if (this.leaf?.kind === "code" && this.isInside() && this.continueCode(this.leaf, rest)) return;
    rest = this.openContainers(rest);
    if (rest.trim() === "") this.close();
    else this.readLeaf(rest);
  }

  isInside() {
    return this.matched === this.containers.length;
  }

  close() {
    this.containers.length = this.matched;
    this.leaf = null;
  }

  /** @param {Block["kind"]} kind @param {Partial<Block>} [fields] @param {Block} [parent] */
  add(kind, fields = {}, parent = this.containers[this.matched - 1]) {
    this.close();
    /** @type {Block} */
    const block = { kind, start: this.start, children: [], lines: [], marker: "", indent: 0 };
    parent.children.push(Object.assign(block, fields));
    return block;
  }

  /** @param {string} line @returns {string} the line without its containers' marks */
  continueContainers(line) {
    for (this.matched = 1; !this.isInside(); this.matched++) {
      const { kind, indent } = this.containers[this.matched];
      if (kind === "quote" && QUOTE.test(line)) line = line.replace(QUOTE, "");
      else if (kind === "item" && (indentOf(line) >= indent || line.trim() === "")) {
        line = dedent(line, indent);
      } else break;
    }
    return line;
  }

  /** @param {Block} code @param {string} line @returns {boolean} whether the line was its own */
  continueCode(code, line) {
    const text = line.trim();
    const indented = indentOf(line) >= 4;
    if (!code.marker && !indented && text) return false;
    const fence = code.marker && !indented && text.startsWith(code.marker);
    if (fence && text === code.marker[0].repeat(text.length)) this.leaf = null;
    else code.lines.push(dedent(line, code.indent));
    return true;
  }

  /** @param {string} line @returns {string} the line without the new containers' marks */
  openContainers(line) {
    while (this.matched < DEEPEST) {
      if (QUOTE.test(line)) {
        this.matched = this.containers.push(this.add("quote"));
        line = line.replace(QUOTE, "");
        continue;
      }
      const item = ITEM.exec(line);
      if (!item || isRule(line)) break;
      const rest = line.slice(item[0].length);
      const empty = rest.trim() === "";
      const number = item[2] ? Number(item[2]) : undefined;
      // A sentence may wrap just before "1999." or "-".
      if (this.leaf?.kind === "paragraph" && this.isInside() && (empty || (number ?? 1) !== 1))
        break;

      const marker = item[1] ?? item[3];
      let list = this.containers[this.matched - 1].children.at(-1);
      if (list?.kind !== "list" || list.marker !== marker)
        list = this.add("list", { marker, number });
      const gap = empty || indentOf(rest) > 4 ? 1 : indentOf(rest);
      this.matched = this.containers.push(this.add("item", { indent: item[0].length + gap }, list));
      line = dedent(rest, gap);
    }
    return line;
  }

  /** @param {string} line */
  readLeaf(line) {
    const text = line.trim();
    const paragraph = this.leaf?.kind === "paragraph" ? this.leaf : null;
    if (indentOf(line) >= 4) {
      if (paragraph) paragraph.lines.push(text);
      else this.leaf = this.add("code", { indent: 4, lines: [dedent(line, 4)] });
      return;
    }
    if (paragraph && this.isInside() && this.underline(paragraph, text)) return;

    const fence = FENCE.exec(text)?.[0];
    const hashes = HEADING.exec(text)?.[0];
    if (fence) {
      const language = text.slice(fence.length).trim().split(/\s/, 1)[0];
      this.leaf = this.add("code", { marker: fence, indent: indentOf(line), language });
    } else if (hashes) {
      const title = text.slice(hashes.length).replace(/[ \t]#+$/, "");
      this.add("heading", { number: hashes.length, lines: [title.trim()] });
    } else if (isRule(text)) {
      this.add("rule");
    } else if (paragraph) {
      paragraph.lines.push(text);
    } else if (this.leaf?.kind === "table" && this.isInside()) {
      this.leaf.lines.push(text);
    } else {
      this.leaf = this.add("paragraph", { lines: [text] });
    }
  }

  /** Makes a heading of a paragraph, or a table of its last line, if `text` asks for that.
   * @param {Block} paragraph @param {string} text */
  underline(paragraph, text) {
    if (UNDERLINE.test(text)) {
      Object.assign(paragraph, { kind: "heading", number: text[0] === "=" ? 1 : 2 });
      this.leaf = null;
      return true;
    }
    const alignments = alignmentsOf(paragraph.lines[paragraph.lines.length - 1], text);
    if (!alignments) return false;
    const lines = paragraph.lines.splice(-1);
    if (paragraph.lines.length === 0) this.containers[this.matched - 1].children.pop();
    this.leaf = this.add("table", { alignments, lines, start: this.previousStart });
    return true;
  }
}

/**
 * @param {string} text
 * @returns {{blocks: Block[], open: Block | null}} the top blocks, and the leaf that may yet grow
 */
export function parseBlocks(text) {
  const parser = new Parser();
  for (let start = 0; start < text.length; ) {
    const newline = text.indexOf("\n", start);
    const end = newline < 0 ? text.length : newline;
    parser.read(text.slice(start, text[end - 1] === "\r" ? end - 1 : end), start);
    start = end + 1;
  }
  return { blocks: parser.root.children, open: parser.leaf };
}
