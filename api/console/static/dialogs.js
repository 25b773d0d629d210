// What opens above a page. The browser's own dialog holds the focus, and closes on Escape.

import { h, icon } from "./dom.js";
import { sentence } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {"drawer" | "modal"} kind
 * @param {string} title
 * @param {...Child} body
 * @returns {HTMLDialogElement}
 */
export function open(kind, title, ...body) {
  const dialog = h(`dialog.${kind}`, {
    "aria-label": title,
    onclose: () => dialog.remove(),
    onmousedown: (event) => event.target === dialog && dialog.close(),
  }, h("div", {},
    h("header", {}, h("h2", {}, title), h("button.quiet", { "aria-label": "Close", onclick: () => dialog.close() }, icon("close"))),
    body));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Closes whatever is open. */
export function closeAll() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Asks before a change. Cancel has the focus.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @param {boolean} destructive
 * @returns {Promise<boolean>}
 */
export function ask(question, consequence, verb, destructive) {
  const dialog = open("modal", question, h("p", {}, consequence), h("footer", {},
    h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
    h(destructive ? "button.danger" : "button.primary", { onclick: () => dialog.close("yes") }, verb)));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}

/**
 * Makes a change, says how it went, and has the page load again.
 * @param {() => Promise<string>} change
 * @returns {Promise<void>}
 */
export async function perform(change) {
  const [done, text] = await change().then(
    (text) => [true, text],
    (error) => [false, error.name === "AbortError"
      ? "you left the page, so the change may be incomplete"
      : error.code === "Unreachable" ? `the change may or may not have been made: ${error.message}` : error.message]);
  const toast = h(done ? "p.toast" : "p.toast.bad", {}, icon(done ? "check" : "warning"), sentence(text));
  document.querySelector(".toasts")?.append(toast);
  setTimeout(() => toast.remove(), done ? 4000 : 12_000);
  dispatchEvent(new Event("changed"));
}
