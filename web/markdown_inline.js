// Markdown within a block: emphasis, code, links and line breaks. HTML and entities stay text.
// One pass. Few marks may wait for their partners at once, which bounds both time and nesting.

import { shape } from "./dom.js";

/** @typedef {import("./dom.js").Shape} Shape */
/**
 * A run of marks that may open something. Its text is `output[index]`.
 * @typedef {{mark: string, index: number, offset: number, length: number, closes: boolean}} Opener
 */

const MOST_OPENERS = 24;
const LONGEST_RUN = 6;

const SPECIAL = /[\\`*_~[\]<\n]|!\[|\$\$|\bhttps?:\/\//g;
const RUN = /`+|\*+|_+|~+/y;
const DESTINATION = /\( ?(?:<([^<>\n]*)>|((?:[^\s()]|\([^\s()]*\)){0,4000}))(?: "([^"\n]*)")? ?\)/y;
const UNFINISHED_DESTINATION = /\([^\s()]*$/y;
const AUTOLINK = /<([a-z]+:[^\s<>]+)>/iy;
const BARE_URL = /[^\s<>`*"\u3000-\u303f\uff00-\uffef]+/y;
const ESCAPE = /\\([!-/:-@[-`{-~])/g;
const PUNCTUATION = /[\p{P}\p{S}]/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u;
/** @type {Record<string, string>} */
const FORMULA_ENDS = { "\\(": "\\)", "\\[": "\\]", $$: "$$" };

/** @param {RegExp} sticky @param {string} text @param {number} at */
function matchAt(sticky, text, at) {
  sticky.lastIndex = at;
  return sticky.exec(text);
}

/**
 * @param {string} address @param {Shape[]} children @param {string} [title]
 * @returns {Shape | null} null unless the address is absolute and of a harmless scheme
 */
function link(address, children, title) {
  if (!/^(?:https?:\/\/|mailto:)/i.test(address)) return null;
  const attributes = { href: address, target: "_blank", rel: "noopener noreferrer" };
  return shape("a", children, title ? { ...attributes, title } : attributes);
}

/** @param {Shape[]} shapes @returns {Shape[]} with neighbouring texts joined, and no empty one */
function joined(shapes) {
  /** @type {Shape[]} */
  const result = [];
  for (const item of shapes) {
    const last = result.at(-1);
    if (typeof item === "string" && typeof last === "string")
      result[result.length - 1] = last + item;
    else if (item !== "") result.push(item);
  }
  return result;
}

/** Whether a run of marks can open, given its neighbours; swap them to ask whether it can close.
 * Chinese and Japanese put no space beside a mark, so their letters count as one.
 * @param {string} outer @param {string} inner */
function flanks(outer, inner) {
  if (/\s/.test(inner)) return false;
  if (!PUNCTUATION.test(inner)) return true;
  return /\s/.test(outer) || PUNCTUATION.test(outer) || UNSPACED.test(outer);
}

class Parser {
  at = 0;
  /** @type {Shape[]} */
  output = [];
  /** @type {Opener[]} */
  openers = [];
  /** @type {Map<number, number[]>} where the runs of backticks of each length are, last first */
  backticks = new Map();
  /** @type {Set<string>} ends of formulas that the rest of the text lacks */
  absent = new Set();

  /** @param {string} text @param {boolean} growing */
  constructor(text, growing) {
    this.text = text;
    this.growing = growing;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      const places = this.backticks.get(run[0].length) ?? [];
      places.push(run.index);
      this.backticks.set(run[0].length, places);
    }
  }

  parse() {
    for (let found; (found = matchAt(SPECIAL, this.text, this.at)); ) {
      this.take(found.index - this.at);
      const mark = found[0];
      if (mark === "\n") this.put(shape("br"), 1);
      else if (mark === "\\") this.formula() || this.escape();
      else if (mark === "$$") this.formula() || this.take(2);
      else if (mark === "`") this.code();
      else if (mark === "[" || mark === "![") this.open(mark, mark.length, false);
      else if (mark === "]") this.closeBracket();
      else if (mark === "<") this.autolink();
      else if (mark.startsWith("http")) this.bareUrl(mark);
      else this.emphasis(mark);
    }
    this.take(this.text.length - this.at);
    if (this.growing) this.closeBold();
    return joined(this.output);
  }

  /** @param {Shape} item @param {number} length of its source */
  put(item, length) {
    this.output.push(item);
    this.at += length;
  }

  /** @param {number} length */
  take(length) {
    this.put(this.text.slice(this.at, this.at + length), length);
  }

  /** @param {string} mark @param {number} length @param {boolean} closes */
  open(mark, length, closes) {
    if (this.openers.length === MOST_OPENERS) this.openers.shift();
    this.openers.push({ mark, index: this.output.length, offset: this.at, length, closes });
    this.take(length);
  }

  escape() {
    const next = this.text[this.at + 1] ?? "";
    if (next === "\n") this.put("", 1);
    else if (/[!-/:-@[-`{-~]/.test(next)) this.put(next, 2);
    else this.take(1);
  }

  /** TeX is shown as it was written: as Markdown it would lose its backslashes and stars. */
  formula() {
    const closer = FORMULA_ENDS[this.text.slice(this.at, this.at + 2)];
    if (!closer || this.absent.has(closer)) return false;
    const end = this.text.indexOf(closer, this.at + 2);
    if (end < 0) {
      this.absent.add(closer);
      return false;
    }
    const source = this.text.slice(this.at, end + 2);
    this.put(shape("span", [source], { class: "formula" }), source.length);
    return true;
  }

  runLength() {
    return matchAt(RUN, this.text, this.at)?.[0].length ?? 1;
  }

  code() {
    const length = this.runLength();
    const places = this.backticks.get(length) ?? [];
    while (places.length > 0 && places[places.length - 1] <= this.at) places.pop();
    const end = places.at(-1) ?? (this.growing ? this.text.length : -1);
    if (end < 0) return this.take(length);
    let code = this.text.slice(this.at + length, end).replaceAll("\n", " ");
    if (code.startsWith(" ") && code.endsWith(" ") && code.trim()) code = code.slice(1, -1);
    this.put(code && shape("code", [code]), Math.min(end + length, this.text.length) - this.at);
  }

  /** @param {string} mark */
  emphasis(mark) {
    const length = this.runLength();
    const last = this.at + length === this.text.length;
    if (length > LONGEST_RUN || (mark === "~" && length !== 2)) return this.take(length);
    const before = this.text[this.at - 1] ?? " ";
    const after = this.text[this.at + length] ?? " ";
    const [left, right] = [flanks(before, after), flanks(after, before)];
    const opens = left && (mark !== "_" || !right || PUNCTUATION.test(before));
    const closes = right && (mark !== "_" || !left || PUNCTUATION.test(after));
    if (this.growing && last && length === 1 && this.openers.at(-1)?.length === 2) {
      return this.put("", 1); // half of a closing pair
    }

    let spare = length;
    while (closes && spare > 0) {
      // CommonMark's rule of three, which reads *a**b**c* as bold within italics.
      const place = this.openers.findLastIndex(
        (opener) =>
          opener.mark === mark &&
          (!(opens || opener.closes) || (opener.length + length) % 3 !== 0 || length % 3 === 0),
      );
      if (place < 0) break;
      spare -= this.wrap(place, spare);
    }
    this.at += length - spare;
    if (this.growing && last) this.put("", spare);
    else if (opens && spare > 0) this.open(mark, spare, closes);
    else this.take(spare);
  }

  /** Emphasises all that follows an opener.
   * @param {number} place @param {number} marks @returns {number} how many it used */
  wrap(place, marks) {
    const { mark, index } = this.openers[place];
    const run = /** @type {string} */ (this.output[index]);
    const used = Math.min(run.length, marks, 2);
    const tag = mark === "~" ? "s" : used === 2 ? "strong" : "em";
    this.output[index] = run.slice(used);
    this.openers.length = run.length > used ? place + 1 : place;
    this.output.push(shape(tag, joined(this.output.splice(index + 1))));
    return used;
  }

  /** Bold text is bold from its first word, so that it does not jump when it closes. */
  closeBold() {
    const place = this.openers.findLastIndex(
      ({ mark, index, closes }) => mark === "*" && !closes && this.output[index] === "**",
    );
    if (place >= 0) this.wrap(place, 2);
  }

  bracketPlace() {
    return this.openers.findLastIndex(({ mark }) => mark.endsWith("["));
  }

  /** An image becomes a link to it: a picture that loaded could tell a stranger what was said. */
  closeBracket() {
    const place = this.bracketPlace();
    if (place < 0) return this.take(1);
    const [{ index }] = this.openers.splice(place, 1);
    const found = matchAt(DESTINATION, this.text, this.at + 1);
    if (!found) {
      if (!this.growing || !matchAt(UNFINISHED_DESTINATION, this.text, this.at + 1)) {
        return this.take(1);
      }
      this.output[index] = "";
      return this.put("", this.text.length - this.at);
    }
    const address = (found[1] ?? found[2]).replace(ESCAPE, "$1");
    /** @type {Shape[]} */
    const children = [];
    const anchor = link(address, children, found[3]);
    if (!anchor) return this.take(1 + found[0].length);
    for (const child of joined(this.output.splice(index).slice(1))) children.push(child);
    if (children.length === 0) children.push(address);
    this.openers = this.openers.slice(0, place).filter(({ mark }) => !mark.endsWith("["));
    this.put(anchor, 1 + found[0].length);
  }

  autolink() {
    const found = this.bracketPlace() < 0 && matchAt(AUTOLINK, this.text, this.at);
    const anchor = found && link(found[1], [found[1]]);
    if (found && anchor) this.put(anchor, found[0].length);
    else this.take(1);
  }

  /** @param {string} scheme */
  bareUrl(scheme) {
    if (this.bracketPlace() >= 0) return this.take(scheme.length);
    const run = matchAt(BARE_URL, this.text, this.at)?.[0] ?? scheme;
    let unopened = run.split(")").length - run.split("(").length;
    let end = run.length;
    while (".,:;!?'_~".includes(run[end - 1]) || (run[end - 1] === ")" && unopened-- > 0)) end--;
    const address = run.slice(0, end);
    this.put((end > scheme.length && link(address, [address])) || address, end);
  }
}

/**
 * @param {string} text
 * @param {boolean} [growing]  more is coming: what is open at the end is shown as if it had closed
 * @returns {Shape[]}
 */
export function parseInline(text, growing = false) {
  return new Parser(text, growing).parse();
}
