// The keyboard.

import { open } from "./dialogs.js";
import { h } from "./dom.js";
import { sections } from "./pages/index.js";
import { href } from "./route.js";
import { choose } from "./scope.js";

/** Shows what the keys do. */
export function showKeys() {
  const shortcuts = [
    ...Object.values(sections).map(({ title, key }) => [title, "g", key]),
    ["Choose a database", "d"], ["Choose a partition", "p"], ["Search", "/"],
    ["Next or previous row", "j", "k"], ["Open the row", "Enter"], ["Close", "Esc"], ["This list", "?"],
  ];
  open("modal", "Keyboard", h("dl.shortcuts", {}, shortcuts.map(([effect, ...keys]) =>
    h("div", {}, h("dt", {}, effect), h("dd", {}, keys.map((key) => h("kbd", {}, key)))))));
}

/**
 * Moves the focus along the elements that match.
 * @param {string} selector
 * @param {number} by
 */
function step(selector, by) {
  const stops = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[Math.max(at + by, 0)]?.focus();
}

const rows = "main tr[tabindex]", choices = "dialog input, dialog .choices a";

/** @type {Record<string, () => unknown>} */
const onPage = {
  "/": () => step("main input", 0),
  "?": showKeys,
  d: () => choose("database"),
  p: () => choose("partition"),
  j: () => step(rows, 1),
  k: () => step(rows, -1),
};

/** @type {Record<string, (row: HTMLElement) => unknown>} */
const onRow = { Enter: (row) => row.click(), ArrowDown: onPage.j, ArrowUp: onPage.k };

/** @type {Record<string, () => unknown>} */
const inChooser = { ArrowDown: () => step(choices, 1), ArrowUp: () => step(choices, -1) };

/**
 * @param {string} key
 * @param {string} previous the key before it
 * @param {HTMLElement} target
 * @returns {((target: HTMLElement) => unknown) | undefined}
 */
function meaning(key, previous, target) {
  if (document.querySelector("dialog[open]")) return target.matches(choices) ? inChooser[key] : undefined;
  if (target.matches("input")) return { Escape: () => target.blur(), ArrowDown: onPage.j }[key];
  const section = previous === "g" && Object.keys(sections).find((name) => sections[name].key === key);
  if (section) return () => location.assign(href(section));
  return (target.matches(rows) && onRow[key]) || onPage[key];
}

/** @param {AbortSignal} signal */
export function listenToKeys(signal) {
  let previous = "";
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const target = /** @type {HTMLElement} */ (event.target), action = meaning(event.key, previous, target);
    previous = action || target.matches("input") ? "" : event.key;
    if (action) {
      event.preventDefault();
      action(target);
    }
  }, { signal });
}
