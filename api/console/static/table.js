// Tables, and lists that show one page of a table at a time.

import { h, icon } from "./dom.js";
import { count } from "./format.js";
import { region } from "./live.js";
import { here, href } from "./route.js";
import { empty, panel } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./route.js").View} View */

/**
 * A column's title, its classes (see parts.css), and what it shows of a row.
 * @typedef {[string, string, (row: any) => Child | number]} Column
 */

/**
 * @typedef {object} Layout
 * @property {Column[]} columns
 * @property {(row: any) => string | number} key
 * @property {(row: any) => unknown} [open] what a click or Enter on a row does
 */

/**
 * @typedef {object} Source
 * @property {(cursor: any) => Promise<{rows: any[], cursor?: any}>} load gives a cursor if more follow
 * @property {() => Child} none what stands in for an empty list
 * @property {[string, string]} [steps] the labels of the buttons that go back and on
 */

export const pageSize = 25;

/**
 * @param {any[]} rows
 * @param {Layout} layout
 * @returns {HTMLElement}
 */
export function table(rows, { columns, key, open }) {
  /** @type {(value: Child | number) => Child} */
  const cell = (value) => (value === 0 ? h("span.zero", {}, "0") : typeof value === "number" ? count(value) : value);
  /** @type {(row: any) => (event: any) => unknown} */
  const click = (row) => (event) => event.target.closest("a, button") || (event.detail && String(getSelection())) || open?.(row);
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, classes]) => h("th", { scope: "col", class: classes }, title)))),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": key(row), tabindex: open && 0, onclick: open && click(row) },
      columns.map(([, classes, show]) => h("td", { class: classes }, cell(show(row))))))));
}

/**
 * A live table that never holds more than one page.
 * @param {View} view
 * @param {Layout & Source} list
 * @returns {HTMLElement & {restart: () => void}}
 */
export function pages(view, list) {
  const [back, on] = list.steps ?? ["Previous", "Next"];
  /** @type {any[]} The cursor of each page after the first, up to the one that is shown. */
  let path = [];
  /** @type {(to: any[]) => void} */
  const go = (to) => {
    path = to;
    element.reload();
  };
  const element = region(view.signal, async () => {
    const at = path, { rows, cursor } = await list.load(at.at(-1));
    if (!rows.length && !cursor && !at.length) return list.none();
    return [
      rows.length ? h("div", { "data-key": at.length }, table(rows, list)) : empty("search", "Nothing on this page", "Other pages may hold more."),
      (at.length > 0 || cursor) && h("footer.pager", {},
        h("span", {}, `Page ${count(at.length + 1)}`),
        h("button", { disabled: !at.length, onclick: () => go(at.slice(0, -1)) }, back),
        h("button", { disabled: !cursor, onclick: () => go([...at, cursor]) }, on)),
    ];
  });
  return Object.assign(element, { restart: () => go([]) });
}

/**
 * A panel that lists things in name order, with a search by prefix that is kept in the address.
 * @param {View} view
 * @param {string} title
 * @param {Layout & {none: () => Child, load: (paging: object) => Promise<{rows: any[], cursor?: string}>}} list
 * @returns {HTMLElement}
 */
export function directory(view, title, list) {
  const input = h("input", {
    type: "search", value: view.params.prefix, placeholder: "Starts with…", "aria-label": `${title} that start with`, spellcheck: "false",
    oninput: () => {
      history.replaceState(null, "", href(here().page, { ...view.params, prefix: input.value }));
      body.restart();
    },
  });
  const body = pages(view, {
    ...list,
    load: (cursor) => list.load({ prefix: input.value, limit: pageSize, cursor }),
    none: () => (input.value ? empty("search", "No match", `No name starts with “${input.value}”. Capitals matter.`) : list.none()),
  });
  return panel(title, h("label.search", {}, icon("search"), input, h("kbd", {}, "/")), body);
}

/**
 * Picks the rows and the cursor out of a reply.
 * @param {string} field
 * @returns {(reply: any) => {rows: any[], cursor?: string}}
 */
export function rowsIn(field) {
  return (reply) => ({ rows: reply[field], cursor: reply.cursor });
}

/**
 * One page of a list that the node sends whole.
 * @param {any[]} all
 * @param {number} [start]
 * @returns {{rows: any[], cursor?: number}}
 */
export function pageOf(all, start = 0) {
  const end = start + pageSize;
  return { rows: all.slice(start, end), cursor: end < all.length ? end : undefined };
}
