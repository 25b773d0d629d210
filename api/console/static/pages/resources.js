// What the pages of sets, topics, collections and queues share.

import { bytes, duration } from "../format.js";
import { region } from "../live.js";
import { href } from "../route.js";
import { directory } from "../table.js";
import { facts, link, panel } from "../ui.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../route.js").View} View */
/** @typedef {import("../table.js").Column} Column */

/**
 * @typedef {object} Kind
 * @property {string} kind
 * @property {string} page the page that shows one of them
 * @property {string} title
 * @property {Column[]} columns between its name and its size
 * @property {() => Child} none
 * @property {(resource: any) => Promise<object>} [detail] adds to a row
 */

/**
 * The node withholds the size where protected fields would show through it.
 * @param {{count: number, bytes: number}} resource
 * @returns {string}
 */
export function size(resource) {
  return resource.count && !resource.bytes ? "–" : bytes(resource.bytes);
}

/**
 * Lists the resources of one kind.
 * @param {View} view
 * @param {Kind} of
 * @returns {HTMLElement}
 */
export function resourceDirectory(view, { kind, page, title, columns, none, detail }) {
  /** @type {(resource: any) => string} */
  const address = ({ name }) => href(page, { [kind]: name });
  return directory(view, title, {
    none,
    key: (resource) => resource.name,
    open: (resource) => location.assign(address(resource)),
    columns: [["Name", "name", (r) => link(address(r), r.name)], ...columns, ["Size", "number extra", size]],
    load: async (paging) => {
      const { resources, cursor } = await view.call("resources/list", { kind, ...paging });
      return { cursor, rows: await Promise.all(resources.map(async (/** @type {any} */ r) => ({ ...r, ...(await detail?.(r)) }))) };
    },
  });
}

/**
 * @param {{lease?: string, max_attempts?: number, backoff?: string, max_backoff?: string}} retry
 * @returns {Record<string, Child | number>}
 */
export function retryFacts({ lease, max_attempts, backoff, max_backoff }) {
  return {
    Lease: lease && duration(lease),
    Attempts: max_attempts === 0 ? "No limit" : max_attempts,
    Backoff: backoff && `${duration(backoff)}, doubling up to ${duration(max_backoff)}`,
  };
}

/**
 * @param {View} view
 * @param {string} kind
 * @param {string} name
 * @returns {HTMLElement}
 */
export function settings(view, kind, name) {
  return panel("Settings", null, region(view.signal, async () => {
    const resource = await view.call("resources/get", { kind, name });
    return facts({
      Domain: resource.domain,
      Protected: resource.protected.join(", ") || "Nothing",
      Unique: resource.unique.join(", "),
      Retained: kind === "topic" && (resource.retain ? duration(resource.retain) : "For ever"),
      ...retryFacts(resource),
      "Most messages": resource.max_messages || undefined,
    });
  }));
}
