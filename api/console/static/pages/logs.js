// Sets, their streams, and topics.

import { h } from "../dom.js";
import { count, time } from "../format.js";
import { region } from "../live.js";
import { preview } from "../payload.js";
import { href, logHref } from "../route.js";
import { directory, pageOf, pages, pageSize, rowsIn } from "../table.js";
import { empty, heading, link, panel, stats, trail } from "../ui.js";
import { noEvents, showEvent } from "./events.js";
import { resourceDirectory, settings, size } from "./resources.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../route.js").View} View */
/** @typedef {{set?: string, stream?: string, topic?: string}} Log */

/** @type {(head: {first_revision: number, revision: number}) => number} */
const retained = (head) => head.revision - head.first_revision + 1;

/**
 * @param {View} view
 * @returns {Child}
 */
export function streams(view) {
  const { set, stream } = view.params;
  if (set && stream) {
    return [
      trail(stream, ["Streams", href("streams")], [set, logHref({ set })]),
      history(view, { set, stream }), pins(view, { set, stream }),
    ];
  }
  if (set) return oneSet(view, set);
  return [
    heading("Streams", "A set holds the streams of one kind of thing, such as one for each order."),
    resourceDirectory(view, {
      kind: "set", page: "streams", title: "Sets", none: noEvents,
      columns: [["Streams", "number", (r) => r.streams], ["Events", "number", (r) => r.count]],
    }),
  ];
}

/**
 * @param {View} view
 * @returns {Child}
 */
export function topics(view) {
  const { topic } = view.params;
  if (topic) {
    return [
      trail(topic, ["Topics", href("topics")]),
      history(view, { topic }), h("div.pair", {}, pins(view, { topic }), settings(view, "topic", topic)),
    ];
  }
  return [
    heading("Topics", "A topic is one log of events, for any number of groups to read."),
    resourceDirectory(view, {
      kind: "topic", page: "topics", title: "Topics", columns: [["Events", "number", (r) => r.count]],
      none: () => empty("topics", "No topics yet", "A topic exists from its first event.", `keyload topics publish prices PriceChanged '{"cents": 950}'`),
    }),
  ];
}

/**
 * @param {View} view
 * @param {string} set
 * @returns {Child}
 */
function oneSet(view, set) {
  return [
    trail(set, ["Streams", href("streams")]),
    region(view.signal, async () => {
      const resource = await view.call("resources/get", { kind: "set", name: set });
      return stats(["Streams", resource.streams], ["Events", resource.count], ["Size", size(resource)]);
    }),
    directory(view, "Streams", {
      load: (paging) => view.call("streams/list", { set, ...paging }).then(rowsIn("streams")),
      none: () => empty("streams", "No streams here", "This set has none in this partition."),
      key: ({ stream }) => stream,
      open: ({ stream }) => location.assign(logHref({ set, stream })),
      columns: [
        ["Name", "name", ({ stream }) => link(logHref({ set, stream }), stream)],
        ["Revision", "number", ({ head }) => head.revision],
        ["Retained", "number extra", ({ head }) => retained(head)],
        ["Generation", "number extra", ({ head }) => head.generation],
      ],
    }),
    h("div.pair", {}, pins(view, { set }), settings(view, "set", set)),
  ];
}

/**
 * A log's head and its events.
 * @param {View} view
 * @param {Log} log
 * @returns {Child}
 */
function history(view, log) {
  return [
    region(view.signal, async () => {
      const { head } = await view.call("streams/read", { ...log, before: 1 });
      return stats(["Revision", head.revision], ["Retained", retained(head)], ["Purged", head.first_revision - 1], ["Generation", head.generation]);
    }),
    panel("Events", h("small", {}, "Newest first"), pages(view, {
      steps: ["Newer", "Older"],
      load: async (before) => {
        const { events, has_more } = await view.call("streams/read", { ...log, direction: "backward", before, limit: pageSize });
        return { rows: events, cursor: has_more && events.at(-1).revision };
      },
      none: () => empty("events", "No events", "None were written here, or all were purged. New ones appear as they are committed."),
      key: (event) => event.sequence,
      open: (event) => showEvent({ ...log, ...event }),
      columns: [
        ["Revision", "index", (event) => event.revision],
        ["Type", "medium name", (event) => event.type],
        ["Data", "extra", preview],
        ["Sequence", "number extra", (event) => event.sequence],
        ["Time", "time extra", (event) => time(event.time)],
      ],
    })),
  ];
}

/**
 * The groups and feeds that stand in the way of a purge.
 * @param {View} view
 * @param {Log} log
 * @returns {HTMLElement}
 */
function pins(view, log) {
  /** @type {(pin: any) => string} */
  const address = ({ group, feed, principal }) => (group ? href("groups", { group }) : href("feeds", { feed, principal }));
  return panel("Pins", h("small", {}, "A purge stops at the lowest"), pages(view, {
    load: async (start) => {
      /** @type {{pins: {checkpoint: number}[]}} */
      const { pins } = await view.call("pins/list", log);
      return pageOf(pins.sort((a, b) => a.checkpoint - b.checkpoint), start);
    },
    none: () => empty("check", "Nothing pins these events", "No group or feed reads them, so they can be purged."),
    key: address,
    open: (pin) => location.assign(address(pin)),
    columns: [
      ["Held by", "name", (pin) => link(address(pin), [h("span.muted", {}, pin.group ? "group " : "feed "), pin.group ?? pin.feed])],
      ["Keeps", "", (pin) => (pin.checkpoint ? `Events after sequence ${count(pin.checkpoint)}` : "Every event")],
    ],
  }));
}
