// The buttons that choose the tenant, database and partition.

import { call } from "./api.js";
import { open } from "./dialogs.js";
import { h, icon } from "./dom.js";
import { bytes } from "./format.js";
import { region } from "./live.js";
import { here, href } from "./route.js";

/** @typedef {import("./route.js").Params} Params */
/** @typedef {{choices: {name: string, note?: string}[], more: boolean}} Found */

/**
 * @typedef {object} Level
 * @property {string} label
 * @property {string[]} below the levels that a new choice resets
 * @property {(scope: Params, prefix: string, signal: AbortSignal) => Promise<Found>} find
 */

const limit = 50;

/** @type {Record<string, Level>} */
const levels = {
  tenant: {
    label: "Tenant",
    below: ["database", "partition"],
    // No operation lists tenants, so these are the ones that have a principal.
    find: async (_, prefix, signal) => {
      const { principals, has_more } = await call("principals/list", { limit: 1000 }, signal);
      const names = [...new Set(["default", ...principals.map((/** @type {any} */ p) => p.tenant ?? "default")])];
      const matches = names.filter((name) => name.startsWith(prefix)).sort();
      return { choices: matches.slice(0, limit).map((name) => ({ name })), more: has_more || matches.length > limit };
    },
  },
  database: {
    label: "Database",
    below: ["partition"],
    find: async ({ tenant }, prefix, signal) => {
      const { databases, has_more } = await call("databases/list", { tenant, prefix, limit }, signal);
      return { choices: databases.map((/** @type {any} */ d) => ({ name: d.database })), more: has_more };
    },
  },
  partition: {
    label: "Partition",
    below: [],
    find: async ({ tenant, database }, prefix, signal) => {
      const { partitions, has_more } = await call("partitions/list", { tenant, database, prefix, limit }, signal);
      return { choices: partitions.map((/** @type {any} */ p) => ({ name: p.partition, note: bytes(p.bytes) })), more: has_more };
    },
  },
};

/**
 * @param {boolean} admin only admin can leave its own tenant
 * @returns {HTMLElement[]}
 */
export function scopeButtons(admin) {
  const { scope } = here();
  return Object.entries(levels).filter(([level]) => level !== "tenant" || admin || scope.tenant).map(([level, { label }]) =>
    h("button.scope", { "data-key": level, "aria-haspopup": "dialog", onclick: () => choose(level) },
      h("span", {}, label), h("strong", {}, scope[level] ?? "default"), icon("down")));
}

/** @param {string} level */
export function choose(level) {
  const { page, scope } = here(), { label, below, find } = levels[level], life = new AbortController();
  /** @type {(name: string) => string} */
  const address = (name) => href(page, { [level]: name, ...Object.fromEntries(below.map((lower) => [lower, undefined])) });
  const input = h("input", {
    autofocus: true, placeholder: "Type a name, or its start", "aria-label": label, spellcheck: "false",
    oninput: () => list.reload(),
    onkeydown: async (event) => {
      if (event.key !== "Enter") return;
      await list.reload();
      list.querySelector("a")?.click();
    },
  });
  const list = region(life.signal, async () => {
    const typed = input.value, { choices, more } = await find(scope, typed, life.signal);
    if (!choices.length) choices.push({ name: typed || "default", note: level === "tenant" ? "" : "empty" });
    return h("div.choices", {},
      choices.map(({ name, note }) => h("a", { href: address(name), "data-key": name, onclick: () => dialog.close() },
        h("span", {}, name), h("small", {}, note), name === (scope[level] ?? "default") && icon("check"))),
      more && h("p", {}, "There are more. Type to find them."));
  });
  const dialog = open("modal", `Choose a ${level}`, input, list);
  dialog.addEventListener("close", () => life.abort());
}
