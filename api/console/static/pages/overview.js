import { chart } from "../chart.js";
import { h, update } from "../dom.js";
import { count, counted } from "../format.js";
import { region, updates } from "../live.js";
import { health, pulse } from "../pulse.js";
import { href } from "../route.js";
import { table } from "../table.js";
import { badge, empty, failure, heading, link, notice, panel, skeleton, stats } from "../ui.js";
import { eventLayout, noEvents, readLatest } from "./events.js";

/** @typedef {import("../dom.js").Child} Child */

/**
 * @param {import("../route.js").View} view
 * @returns {Child}
 */
export function overview(view) {
  const cluster = h("div.stack");
  const draw = () => {
    update(cluster, pulse.status ? status(pulse.status) : pulse.error ? failure(pulse.error) : skeleton());
    cluster.setAttribute("aria-busy", String(!pulse.status && !pulse.error));
  };
  addEventListener("pulse", () => (updates.paused && cluster.ariaBusy === "false") || draw(), { signal: view.signal });
  draw();
  return [
    heading("Overview", "The cluster as this node sees it."),
    cluster,
    panel("Latest events", link(href("events"), "All events"), region(view.signal, async () => {
      const { rows, cursor } = await readLatest(view, 5);
      if (rows.length) return table(rows, eventLayout);
      return cursor ? empty("events", "No recent events", "The latest were purged, or your key may not read them.") : noEvents();
    })),
  ];
}

/**
 * @param {{leader: string, position: number, incarnation: string, paused: boolean, members: any[]}} cluster
 * @returns {Child}
 */
function status({ leader, position, incarnation, paused, members }) {
  const { tone, text } = health(), rate = pulse.samples.at(-1)?.rate;
  const up = members.filter((member) => member.reachable).length;
  return [
    h("div", {},
      pulse.error && notice("bad", "These figures are out of date.", pulse.error.message),
      !leader && notice("bad", "There is no leader.", "Writes wait until a majority of the voters can reach each other"),
      paused && notice("warn", "The cluster was restored, and is paused.", "Repeat any revocations and erasures made since the backup, then run keyload cluster resume")),
    stats(
      ["Cluster", h(`span.status.${tone}`, {}, text), `${up} of ${counted(members.length, "member")} up`],
      ["Leader", leader || "None", members.find((member) => member.name === leader)?.grpc],
      ["Commands a second", rate ?? "–", `Peak ${count(Math.max(0, ...pulse.samples.map((sample) => sample.rate)))} in the last minute`],
      ["Position", position, `Incarnation ${incarnation}`]),
    h("div.pair", {},
      panel("Throughput", h("small", {}, "Commands a second"), chart(pulse.samples)),
      panel("Members", h("small", {}, "Lag in log entries"), table(members, {
        key: (member) => member.name,
        columns: [
          ["Name", "name", (m) => [m.name, h("small", { title: `gRPC ${m.grpc}\nHTTP ${m.http}\nRaft ${m.raft}\n${m.version}` }, [m.grpc, m.version].filter(Boolean).join(" · "))]],
          ["Role", "role", (m) => (!m.reachable ? badge("down", "bad") : m.name === leader ? badge("leader", "good") : m.voter ? badge("follower") : badge("joining", "warn"))],
          ["Lag", "number slim", (m) => (m.reachable ? m.lag : "–")],
        ],
      }))),
  ];
}
