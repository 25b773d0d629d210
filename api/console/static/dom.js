// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined | any[]} Child an array holds more children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props */

const svgTags = new Set(["svg", "path", "line"]);

/**
 * Makes an element. A prop that is a function is a handler, such as onclick.
 * @param {string} selector a tag with its classes, such as "td.number"
 * @param {Props} [props]
 * @param {...Child} children
 * @returns {any}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of flatten(children)) element.append(child);
  return element;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
  return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

/**
 * Gives parent these children, but keeps the nodes that it already has where it can, so that a
 * refresh leaves focus and selection alone. Elements with a data-key are matched by it.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const wanted = flatten(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const wantedKeys = new Set(wanted.map(identity));
  const kept = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  for (const [key, node] of kept) if (!wantedKeys.has(key)) node.remove();

  wanted.forEach((node, index) => {
    const old = kept.get(identity(node, index));
    if (old) absorb(old, node);
    else if (node instanceof HTMLTableRowElement) node.classList.add("fresh");
    if (parent.childNodes[index] !== (old ?? node)) parent.insertBefore(old ?? node, parent.childNodes[index] ?? null);
  });
}

/**
 * @param {Node} node
 * @param {number} index
 * @returns {string}
 */
function identity(node, index) {
  const key = node instanceof Element ? node.getAttribute("data-key") : null;
  return key === null ? `${node.nodeName} at ${index}` : `${node.nodeName} for ${key}`;
}

/**
 * @param {any} old
 * @param {any} node
 */
function absorb(old, node) {
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = node.onclick;
  update(old, [...node.childNodes]);
}

const icons = {
  overview: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  events: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z",
  streams: "M2 4h8M13 4h1M2 8h4M9 8h5M2 12h6M11 12h3",
  topics: "M6.5 2.5l-1.5 11M11 2.5l-1.5 11M2.5 6h11.5M2 10h11.5",
  documents: "M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4",
  queues: "M2 9.5 4 3h8l2 6.5V13H2zM2 9.5h3.5l1 1.5h3l1-1.5H14",
  groups: "M6 7.5a2.25 2.25 0 1 0 0-4.5 2.25 2.25 0 0 0 0 4.5zM1.5 13.5c.3-4.3 8.7-4.3 9 0M10.5 3.2a2.25 2.25 0 0 1 0 4.1M12.3 10.3c1.3.5 2.1 1.6 2.2 3.2",
  feeds: "M3 2.5A10.5 10.5 0 0 1 13.5 13M3 7a6 6 0 0 1 6 6M3.5 12.5h.01",
  receipts: "M3.5 1.5h9v13l-2.25-1.5L8 14.5 5.75 13 3.5 14.5zM6 7l1.5 1.5L10.2 5.5",
  search: "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.5 10.5l3 3",
  warning: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5h.01",
  check: "M3 8.5 6.5 12 13 4.5",
  down: "M4.5 6.5 8 10l3.5-3.5",
  close: "M4 4l8 8M12 4l-8 8",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  keyboard: "M1.5 4h13v8.5h-13zM4.5 7h.01M8 7h.01M11.5 7h.01M5 10h6",
  leave: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M13.5 8H6",
};

/** @typedef {keyof typeof icons} Icon */

/**
 * @param {Icon} name
 * @returns {SVGElement}
 */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icons[name] }));
}
