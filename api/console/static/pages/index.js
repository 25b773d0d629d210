import { documents } from "./documents.js";
import { events } from "./events.js";
import { feeds } from "./feeds.js";
import { groups } from "./groups.js";
import { streams, topics } from "./logs.js";
import { overview } from "./overview.js";
import { queues } from "./queues.js";
import { receipts } from "./receipts.js";

/**
 * @typedef {object} Section
 * @property {string} title
 * @property {import("../dom.js").Icon} symbol
 * @property {string} key goes to it, after "g"
 * @property {(view: import("../route.js").View) => import("../dom.js").Child} show
 */

/** @type {Record<string, Section>} */
export const sections = {
  overview: { title: "Overview", symbol: "overview", key: "o", show: overview },
  events: { title: "Events", symbol: "events", key: "e", show: events },
  streams: { title: "Streams", symbol: "streams", key: "s", show: streams },
  topics: { title: "Topics", symbol: "topics", key: "t", show: topics },
  documents: { title: "Documents", symbol: "documents", key: "d", show: documents },
  queues: { title: "Queues", symbol: "queues", key: "q", show: queues },
  groups: { title: "Groups", symbol: "groups", key: "g", show: groups },
  feeds: { title: "Feeds", symbol: "feeds", key: "f", show: feeds },
  receipts: { title: "Receipts", symbol: "receipts", key: "r", show: receipts },
};
