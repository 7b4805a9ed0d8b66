// Builds and updates elements. A string only ever becomes a text node.

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} [root]
 * @returns {T}
 */
export function find(selector, root = document) {
  const found = root.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {T} */ (found);
}

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...(Node | string)} children
 */
export function html(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/**
 * Replaces only the children that differ, so that a selection lasts and a screen reader hears nothing twice.
 * @param {Element} parent
 * @param {(Node | string)[]} children
 */
export function fill(parent, children) {
  const wanted = children.filter((child) => child !== "").map((child) => (typeof child === "string" ? new Text(child) : child));
  const present = [...parent.childNodes];
  wanted.forEach((child, i) => {
    const old = present[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** @param {string} text A message, which may have commands in backticks. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html("code", {}, part) : part));
}

/**
 * @param {string} selector
 * @param {string} text
 */
export function say(selector, text) {
  fill(find(selector), prose(text));
}

/**
 * Keeps one lasting child for each item, so that focus and animations survive an update.
 * @template {{id: string}} Item
 * @template {HTMLElement | SVGElement} Child
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(item: Item) => Child} create
 * @param {(child: Child, item: Item) => void} update
 */
export function keep(parent, items, create, update) {
  const ids = new Set(items.map((item) => item.id));
  /** @type {Map<string, Child>} */
  const kept = new Map();
  for (const child of /** @type {Child[]} */ ([...parent.children])) {
    const id = child.dataset.id ?? "";
    if (ids.has(id)) kept.set(id, child);
    else child.remove();
  }
  items.forEach((item, i) => {
    const child = kept.get(item.id) ?? setAttributes(create(item), { "data-id": item.id });
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
    update(child, item);
  });
}

/** @param {Record<string, unknown>} choices Class names, each with whether it applies. */
export function classes(choices) {
  return Object.keys(choices).filter((name) => choices[name]).join(" ");
}
