// The parts that pages are made of.

import { h, icon } from "./dom.js";
import { count, sentence } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} title
 * @param {string} about one line on what the page shows
 * @returns {HTMLElement}
 */
export function heading(title, about) {
  return h("header.heading", {}, h("h1", {}, title), h("p", {}, about));
}

/**
 * The heading of a page that lies below others.
 * @param {string} title
 * @param {...[string, string]} above their names and addresses
 * @returns {HTMLElement}
 */
export function trail(title, ...above) {
  return h("header.heading.trail", {}, above.map(([name, href]) => [link(href, name), h("span", { "aria-hidden": "true" }, "/")]), h("h1", {}, title));
}

/**
 * @param {string} href
 * @param {Child} text
 * @returns {HTMLElement}
 */
export function link(href, text) {
  return h("a", { href, title: typeof text === "string" && text.length > 24 && text }, text);
}

/**
 * @param {Child} title
 * @param {Child} tools
 * @param {...Child} body
 * @returns {HTMLElement}
 */
export function panel(title, tools, ...body) {
  return h("section.panel", {}, h("header", {}, typeof title === "string" ? h("h2", {}, title) : title, tools), body);
}

/**
 * A row of headline figures.
 * @param {...[string, Child | number, Child?]} figures each with its label, and maybe a note
 * @returns {HTMLElement}
 */
export function stats(...figures) {
  return h("dl.stats", {}, figures.map(([label, value, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, typeof value === "number" ? count(value) : value), note && h("dd.note", {}, note))));
}

/**
 * Labelled values. Those that are undefined or empty are left out.
 * @param {Record<string, Child | number>} values
 * @returns {HTMLElement}
 */
export function facts(values) {
  return h("dl.facts", {}, Object.entries(values).map(([label, value]) =>
    (value || value === 0) && h("div", {}, h("dt", {}, label), h("dd", {}, typeof value === "number" ? count(value) : value))));
}

/**
 * @param {Child} text
 * @param {"good" | "warn" | "bad" | "plain"} [tone]
 * @returns {HTMLElement}
 */
export function badge(text, tone = "plain") {
  return h(`span.badge.${tone}`, {}, text);
}

/**
 * A count that should be zero.
 * @param {number} n
 * @returns {Child}
 */
export function alarming(n) {
  return h(n ? "strong.bad" : "span.zero", {}, count(n));
}

/**
 * @param {import("./dom.js").Icon} symbol
 * @param {string} title
 * @param {string} text
 * @param {string} [command] what to type to change that
 * @returns {HTMLElement}
 */
export function empty(symbol, title, text, command) {
  return h("div.state", { "data-key": "empty" }, icon(symbol), h("h3", {}, title), h("p", {}, text), command && h("code", {}, command));
}

/**
 * Stands in for what is still loading.
 * @returns {HTMLElement}
 */
export function skeleton() {
  return h("div.skeleton", {}, h("i"), h("i"), h("i"));
}

/** @type {Record<string, string>} */
const titles = {
  PermissionDenied: "Your key may not see this",
  NotFound: "Not found",
  Unreachable: "The node cannot be reached",
  Unavailable: "The cluster cannot answer now",
  RecoveryRequired: "The cluster is paused",
};

/**
 * @param {{code?: string, message: string}} error
 * @returns {HTMLElement}
 */
export function failure({ code = "", message }) {
  return h("div.state.failure", { role: "alert", "data-key": "failure" },
    icon("warning"), h("h3", {}, titles[code] ?? (code || "Something went wrong")), h("p", {}, sentence(message)));
}

/**
 * @param {"warn" | "bad"} tone
 * @param {string} title
 * @param {string} detail
 * @returns {HTMLElement}
 */
export function notice(tone, title, detail) {
  return h(`p.notice.${tone}`, { role: "status" }, icon("warning"), h("span", {}, h("strong", {}, title), " ", sentence(detail)));
}
