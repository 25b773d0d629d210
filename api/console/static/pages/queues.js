import { open } from "../dialogs.js";
import { h } from "../dom.js";
import { duration, time } from "../format.js";
import { region } from "../live.js";
import { payload, preview } from "../payload.js";
import { href } from "../route.js";
import { pages, pageSize, rowsIn } from "../table.js";
import { alarming, empty, facts, heading, panel, stats, trail } from "../ui.js";
import { deadButtons } from "./dead.js";
import { redactedNotice } from "./events.js";
import { resourceDirectory, settings } from "./resources.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../route.js").View} View */
/** @typedef {import("../table.js").Column} Column */

/** @type {Record<string, {title: string, due?: string, none: string}>} */
const states = {
  ready: { title: "Ready", due: "Due since", none: "Nothing is waiting for a worker." },
  scheduled: { title: "Scheduled", due: "Due at", none: "Nothing is delayed, or waiting for another attempt." },
  leased: { title: "Leased", due: "Lease ends", none: "No worker holds a message." },
  dead: { title: "Dead", none: "Nothing has run out of attempts, or expired." },
};

/**
 * @param {View} view
 * @returns {Child}
 */
export function queues(view) {
  const { queue, state = "" } = view.params;
  if (queue) return oneQueue(view, queue, Object.hasOwn(states, state) ? state : "ready");
  return [
    heading("Queues", "Jobs that wait for a worker. Each is delivered until it is acknowledged."),
    resourceDirectory(view, {
      kind: "queue", page: "queues", title: "Queues",
      // A key that may only write to a queue sees its name, and not its counts.
      detail: ({ name }) => view.call("queues/get", { queue: name }).catch((error) => (error.code === "PermissionDenied" ? {} : Promise.reject(error))),
      none: () => empty("queues", "No queues yet", "A queue exists from its first message.", `keyload queues enqueue emails '{"order": "order-1"}'`),
      columns: [
        ["Ready", "number", (q) => q.ready ?? "–"],
        ["Scheduled", "number extra", (q) => q.scheduled ?? "–"],
        ["Leased", "number extra", (q) => q.leased ?? "–"],
        ["Dead", "number", (q) => (q.dead === undefined ? "–" : alarming(q.dead))],
        ["Oldest", "number extra", (q) => duration(q.ready ? q.oldest : undefined)],
      ],
    }),
  ];
}

/**
 * @param {View} view
 * @param {string} queue
 * @param {string} state
 * @returns {Child}
 */
function oneQueue(view, queue, state) {
  /** @type {import("./dead.js").Owner} */
  const owner = { view, noun: "queues", names: { queue }, item: "message" };
  const { due, none } = states[state];
  /** @type {Column[]} */
  const rest = due
    ? [["Key", "medium extra", (m) => m.key], ["Attempts", "number extra", (m) => m.attempt], [due, "time extra", (m) => time(m.due)]]
    : [["Last error", "extra", (m) => m.error], ["Attempts", "number extra", (m) => m.attempt], ["", "actions", (m) => deadButtons(owner, { ids: [m.id] })]];
  const tabs = h("nav.tabs", { "aria-label": "States" }, Object.entries(states).map(([name, { title }]) =>
    h("a", { href: href("queues", { queue, state: name }), "aria-current": name === state && "page" }, title)));
  return [
    trail(queue, ["Queues", href("queues")]),
    region(view.signal, async () => {
      const q = await view.call("queues/get", { queue });
      return stats(
        ["Ready", q.ready, q.ready ? `The oldest for ${duration(q.oldest)}` : "Waiting for a worker"], ["Scheduled", q.scheduled, "Due later"],
        ["Leased", q.leased, "With a worker"], ["Dead", alarming(q.dead), "Out of attempts, or expired"]);
    }),
    panel(tabs, !due && deadButtons(owner), pages(view, {
      load: (cursor) => view.call("queues/list", { queue, state, limit: pageSize, cursor }).then(rowsIn("messages")),
      none: () => empty(due ? "queues" : "check", `No ${state} messages`, none),
      key: (m) => m.id,
      open: (m) => open("drawer", m.id, redactedNotice(m),
        facts({ Queue: queue, State: states[state].title, Key: m.key, Attempts: m.attempt, [due ?? "Due"]: due && m.due, "Last error": m.error }),
        payload("Data", m.data), payload("Headers", m.headers)),
      columns: [["ID", "medium name", (m) => m.id], ["Data", due ? "" : "extra", preview], ...rest],
    })),
    settings(view, "queue", queue),
  ];
}
