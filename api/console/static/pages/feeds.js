import { region } from "../live.js";
import { href, logHref } from "../route.js";
import { directory, pageOf, pages, rowsIn } from "../table.js";
import { badge, empty, heading, link, panel, stats, trail } from "../ui.js";
import { logLink } from "./events.js";

/** @typedef {import("../dom.js").Child} Child */

/** @type {(feed: {feed: string, principal: string}) => string} */
const address = ({ feed, principal }) => href("feeds", { feed, principal });

/**
 * @param {import("../route.js").View} view
 * @returns {Child}
 */
export function feeds(view) {
  const { feed, principal } = view.params;
  if (!feed) {
    return [
      heading("Feeds", "One principal’s ordered reader of several sets and topics, across this database’s partitions."),
      directory(view, "Feeds", {
        load: (paging) => view.call("event-feeds/list", paging).then(rowsIn("feeds")),
        none: () => empty("feeds", "No feeds yet", "A feed is opened by the service that reads it.", "keyload event-feeds open audit set:orders"),
        key: address,
        open: (f) => location.assign(address(f)),
        columns: [
          ["Name", "name", (f) => [link(address(f), f.feed), " ", f.offered && badge("offer open", "good")]],
          ["Principal", "", (f) => f.principal],
          ["Revision", "number extra", (f) => f.revision],
          ["Lag", "number", (f) => f.lag],
        ],
      }),
    ];
  }
  return [
    trail(feed, ["Feeds", href("feeds")]),
    region(view.signal, async () => {
      const f = await view.call("event-feeds/get", { feed, principal });
      return stats(["Lag", f.lag], ["Offer", f.offered ? "Open" : "None"], ["Revision", f.revision], ["Principal", f.principal]);
    }),
    panel("What it reads and pins", null, pages(view, {
      load: async (start) => pageOf((await view.call("event-feeds/get", { feed, principal })).coverage, start),
      none: () => empty("feeds", "It covers nothing", "No partition existed when it was opened. A refresh takes in the new ones."),
      key: logHref,
      open: (source) => location.assign(logHref(source)),
      columns: [
        ["Source", "name", logLink],
        ["Partition", "", (source) => source.partition],
        ["Checkpoint", "number extra", (source) => source.checkpoint],
        ["Lag", "number", (source) => source.lag],
      ],
    })),
  ];
}
