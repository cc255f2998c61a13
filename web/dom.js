// Builds and updates nodes. Text only ever becomes a text node: nothing here parses HTML.

/** @typedef {string | {tag: string, children: Shape[], attributes: Record<string, string>}} Shape */

/**
 * Describes an element, for `patch`.
 * @param {string} tag @param {Shape[]} [children] @param {Record<string, string>} [attributes]
 * @returns {Shape}
 */
export function shape(tag, children = [], attributes = {}) {
  return { tag, children, attributes };
}

/** Keeps what the old and new texts start with, and so any selection there.
 * @param {Text} node @param {string} text */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = text.startsWith(old) ? old.length : 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

/** @type {WeakMap<Node, string>} the tag and attributes that `patch` made an element with */
const signatures = new WeakMap();

/**
 * Makes the children of `parent`, from the one at `first`, look like `shapes`. It keeps the nodes
 * that it can, and with them the selection, the focus and what was scrolled.
 * @param {Element} parent @param {Shape[]} shapes @param {number} [first]
 */
export function patch(parent, shapes, first = 0) {
  /** @type {ChildNode | null} */
  let old = parent.childNodes[first] ?? null;
  for (const wanted of shapes) {
    /** @type {ChildNode | null} */
    let node = old;
    if (typeof wanted === "string") {
      if (node instanceof Text) patchText(node, wanted);
      else node = new Text(wanted);
    } else {
      const signature = wanted.tag + JSON.stringify(wanted.attributes);
      if (!node || signatures.get(node) !== signature) {
        node = element(wanted.tag, wanted.attributes);
        signatures.set(node, signature);
      }
      patch(/** @type {Element} */ (node), wanted.children);
    }
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
    old = node.nextSibling;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

/** @param {string} tag @param {Record<string, string>} [attributes] @param {string} [text] */
export function element(tag, attributes = {}, text = "") {
  const result = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes))
    if (value) result.setAttribute(name, value);
  if (text) result.append(text);
  return result;
}

/** @param {string} selector @param {ParentNode} [root] @returns {any} */
export function find(selector, root = document) {
  const found = root.querySelector(selector);
  if (!found) throw new Error(`The page has no ${selector}.`);
  return found;
}

/** @param {string} id of a template in index.html @returns {HTMLElement} */
export function fromTemplate(id) {
  return document.importNode(find(`#${id}`).content.firstElementChild, true);
}

/** Shows `text` in `node`, or hides the node if there is none.
 * @param {HTMLElement} node @param {string} text */
export function showText(node, text) {
  patch(node, text ? [text] : []);
  node.hidden = !text;
}

/** Makes `nodes` the children of `parent`, and leaves alone those that are already in order.
 * @param {Element} parent @param {Element[]} nodes */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}
