import { h } from "../dom.js";
import { region } from "../live.js";
import { href } from "../route.js";
import { directory, pages, pageSize, rowsIn } from "../table.js";
import { alarming, badge, empty, facts, heading, link, notice, panel, stats, trail } from "../ui.js";
import { deadButtons } from "./dead.js";
import { logLink, showEvent } from "./events.js";
import { retryFacts } from "./resources.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../route.js").View} View */

/**
 * @param {View} view
 * @returns {Child}
 */
export function groups(view) {
  if (view.params.group) return oneGroup(view, view.params.group);
  return [
    heading("Groups", "Durable readers of a topic, a stream or a set, whose members share the work."),
    directory(view, "Groups", {
      load: (paging) => view.call("groups/list", paging).then(rowsIn("groups")),
      none: () => empty("groups", "No groups yet", "A group remembers how far its workers have come.", "keyload groups create billing --set orders"),
      key: ({ group }) => group,
      open: ({ group }) => location.assign(href("groups", { group })),
      columns: [
        ["Name", "name", (g) => [link(href("groups", { group: g.group }), g.group), " ", g.paused && badge("paused", "warn")]],
        ["Reads", "extra", logLink],
        ["Checkpoint", "number extra", (g) => g.checkpoint],
        ["Lag", "number", (g) => g.lag],
        ["Leased", "number extra", (g) => g.leased],
        ["Dead", "number", (g) => alarming(g.dead)],
      ],
    }),
  ];
}

/**
 * @param {View} view
 * @param {string} group
 * @returns {Child}
 */
function oneGroup(view, group) {
  /** @type {import("./dead.js").Owner} */
  const owner = { view, noun: "groups", names: { group }, item: "event" };
  return [
    trail(group, ["Groups", href("groups")]),
    region(view.signal, async () => {
      const g = await view.call("groups/get", { group });
      return h("div.stack", {},
        h("div", {}, g.paused && notice("warn", "Paused.", "It delivers nothing, and still pins its events")),
        stats(
          ["Lag", g.lag, "Unfinished events"], ["Checkpoint", g.checkpoint, "All is done up to this sequence"],
          ["Leased", g.leased, "With a worker"], ["Dead", alarming(g.dead), "Each holds back its key"]),
        panel("Definition", null, facts({ Reads: logLink(g), Types: g.types.join(", ") || "All", ...retryFacts(g) })));
    }),
    panel("Dead events", deadButtons(owner), pages(view, {
      load: (cursor) => view.call("groups/dead", { group, limit: pageSize, cursor }).then(rowsIn("dead")),
      none: () => empty("check", "No dead events", "Nothing has run out of attempts."),
      key: ({ event }) => event.sequence,
      open: ({ event, attempt, error }) => showEvent(event, { "Last error": error, Attempts: attempt }),
      columns: [
        ["Sequence", "index", ({ event }) => event.sequence],
        ["Stream or topic", "medium extra", ({ event }) => logLink(event)],
        ["Type", "medium name extra", ({ event }) => event.type],
        ["Last error", "", ({ error }) => error],
        ["Attempts", "number slim extra", ({ attempt }) => attempt],
        ["", "actions", ({ event }) => deadButtons(owner, { sequences: [event.sequence] })],
      ],
    })),
  ];
}
