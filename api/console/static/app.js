// The frame around the pages, and the way from one to the next.

import { call, signedIn, signOut } from "./api.js";
import { closeAll } from "./dialogs.js";
import { h, icon, update } from "./dom.js";
import { listenToKeys, showKeys } from "./keys.js";
import { updates } from "./live.js";
import { sections } from "./pages/index.js";
import { health, startPulse } from "./pulse.js";
import { here, href } from "./route.js";
import { scopeButtons } from "./scope.js";
import { signInPage } from "./signin.js";
import { empty } from "./ui.js";

const storedTheme = "keyload.theme";

/** Ends when the user signs out. */
let session = new AbortController();

/** Goes to the other theme. Back at the system's, the console follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem(storedTheme, localStorage.getItem(storedTheme) === other ? "" : other);
  applyTheme();
}

/** Shows the theme that was chosen. */
function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(storedTheme) ?? "";
}

/**
 * @param {import("./dom.js").Icon} symbol
 * @param {string} label
 * @param {() => void} onclick
 * @returns {HTMLElement}
 */
function tool(symbol, label, onclick) {
  return h("button.quiet", { title: label, "aria-label": label, onclick }, icon(symbol));
}

/**
 * @param {boolean} admin
 * @param {() => void} redraw
 * @returns {HTMLElement[]}
 */
function frame(admin, redraw) {
  const { tone, text } = health();
  const togglePause = () => {
    updates.paused = !updates.paused;
    redraw();
  };
  return [
    h("aside", {},
      h("a.brand", { href: href("overview") }, h("img", { src: "logo.svg", alt: "", width: 26, height: 26 }), "keyload"),
      h("nav", { "aria-label": "Pages" }, Object.entries(sections).map(([name, { title, symbol }]) =>
        h("a", { href: href(name), "aria-current": name === here().page && "page" }, icon(symbol), title))),
      h("footer", {},
        h(`span.status.${tone}`, { role: "status" }, text),
        tool("keyboard", "Keyboard shortcuts", showKeys), tool("theme", "Switch theme", switchTheme), tool("leave", "Sign out", () => signOut()))),
    h("header.bar", {}, scopeButtons(admin),
      h("button.quiet.live", { title: updates.paused ? "Resume updates" : "Pause updates", onclick: togglePause },
        updates.paused ? h("span.status", {}, "Paused") : h("span.status.good", {}, "Live"))),
  ];
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
function showPage(main, signal) {
  const { page, params, scope } = here();
  /** @type {import("./route.js").View} */
  const view = { params, scope, signal, call: (name, request) => call(name, { ...scope, ...request }, signal) };
  main.replaceChildren(h("div.page", {}, Object.hasOwn(sections, page)
    ? sections[page].show(view)
    : empty("search", "No such page", "Choose one from the menu.")));
  document.title = `${main.querySelector("h1")?.textContent ?? "No such page"} · keyload`;
  main.focus();
  scrollTo(0, 0);
}

/** Opens the console, for a key that is known. */
function enter() {
  const { signal } = (session = new AbortController());
  const around = h("div.frame"), main = h("main", { tabindex: -1 });
  let admin = false, page = new AbortController();
  /** @type {() => void} */
  const redraw = () => update(around, frame(admin, redraw));
  const navigate = () => {
    page.abort();
    page = new AbortController();
    closeAll();
    redraw();
    around.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
    showPage(main, AbortSignal.any([signal, page.signal]));
  };
  document.body.replaceChildren(h("div.console", {}, around, main), h("div.toasts", { role: "status" }));
  startPulse(signal);
  listenToKeys(signal);
  addEventListener("pulse", redraw, { signal });
  addEventListener("hashchange", navigate, { signal });
  navigate();
  // Only admin may list the principals.
  call("principals/list", { limit: 1 }, signal).then(() => (admin = true), () => {}).then(redraw);
}

/** @param {Error} [reason] */
function askForKey(reason) {
  session.abort();
  document.title = "Sign in · keyload";
  document.body.replaceChildren(signInPage(reason, enter));
  document.querySelector("input")?.focus();
}

applyTheme();
addEventListener("signout", (event) => askForKey(/** @type {CustomEvent} */ (event).detail));
if (signedIn()) enter();
else askForKey();
