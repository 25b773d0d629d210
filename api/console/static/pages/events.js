import { open } from "../dialogs.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { payload, preview } from "../payload.js";
import { logHref } from "../route.js";
import { pages, pageSize } from "../table.js";
import { empty, facts, heading, link, notice, panel } from "../ui.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../route.js").View} View */

/**
 * @param {View} view
 * @returns {Child}
 */
export function events(view) {
  return [
    heading("Events", "Everything that was appended or published in this partition, in commit order."),
    panel("Newest first", null, pages(view, {
      ...eventLayout, steps: ["Newer", "Older"], none: noEvents, load: (last) => readLatest(view, pageSize, last),
    })),
  ];
}

/**
 * Reads the events among some consecutive sequences, newest first.
 * @param {View} view
 * @param {number} size
 * @param {number} [last] by default, the partition's latest
 * @returns {Promise<{rows: any[], cursor?: number}>}
 */
export async function readLatest(view, size, last) {
  const through = last ?? (await latestSequence(view)), after = Math.max(through - size, 0);
  /** @type {{sequence: number}[]} */
  const rows = [];
  for (let page = { events: [], next: after, has_more: true }; page.has_more && page.next < through; ) {
    page = await view.call("events/read", { after: page.next, limit: through - page.next, allow_gaps: true });
    rows.push(...page.events);
  }
  return { rows: rows.filter(({ sequence }) => sequence <= through).reverse(), cursor: after || undefined };
}

/**
 * @param {View} view
 * @returns {Promise<number>}
 */
async function latestSequence(view) {
  const name = view.scope.partition ?? "default";
  const { partitions: [first] } = await view.call("partitions/list", { prefix: name, limit: 1 });
  return first?.partition === name ? first.sequence : 0;
}

/** @returns {Child} */
export function noEvents() {
  return empty("events", "No events yet", "They appear here as they are committed.", `keyload streams append orders order-1 OrderPlaced '{"total": 42}'`);
}

/**
 * A link to a topic, a stream or a set.
 * @param {{set?: string, stream?: string, topic?: string, partition?: string}} log
 * @returns {HTMLElement}
 */
export function logLink(log) {
  const [within, name] = log.topic ? ["topic ", log.topic] : log.stream ? [`${log.set} / `, log.stream] : ["set ", log.set];
  return link(logHref(log), [h("span.muted", {}, within), name]);
}

/** @type {import("../table.js").Layout} */
export const eventLayout = {
  key: (event) => event.sequence,
  open: showEvent,
  columns: [
    ["Sequence", "index extra", (event) => event.sequence],
    ["Stream or topic", "medium", logLink],
    ["Type", "medium name", (event) => event.type],
    ["Data", "extra", preview],
    ["Time", "time extra", (event) => time(event.time)],
  ],
};

/**
 * @param {any} event
 * @param {Record<string, Child | number>} [more] further facts, which come first
 */
export function showEvent(event, more = {}) {
  open("drawer", event.type,
    event.erased && notice("warn", "Erased.", "Its data and headers are gone for good"),
    event.partly_erased && notice("warn", "Partly erased.", "Some of its fields or tags are gone for good"),
    redactedNotice(event),
    facts({
      ...more, In: logLink(event), ID: event.id, Key: event.key, Tags: event.tags?.join(", "), Revision: event.revision, Sequence: event.sequence,
      Generation: event.generation, "Schema version": event.schema_version, Committed: event.time, Occurred: event.occurred,
    }),
    payload("Data", event.data), payload("Headers", event.headers));
}

/**
 * @param {{redacted: boolean}} item
 * @returns {Child}
 */
export function redactedNotice({ redacted }) {
  return redacted && notice("warn", "Redacted.", "Protected fields are left out, because your key lacks the raw permission");
}
