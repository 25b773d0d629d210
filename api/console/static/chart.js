import { h } from "./dom.js";
import { count } from "./format.js";
import { span } from "./pulse.js";

/**
 * An area chart of the last minute's throughput.
 * @param {import("./pulse.js").Sample[]} samples
 * @returns {HTMLElement}
 */
export function chart(samples) {
  const peak = Math.max(0, ...samples.map(({ rate }) => rate));
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(peak, 10)));
  const top = magnitude * ([1, 2, 4, 6, 8].find((step) => step * magnitude >= peak) ?? 10);
  const now = samples.at(-1)?.at ?? 0;
  const points = samples.map(({ at, rate }) => [100 - (100 * (now - at)) / span, 100 - (100 * rate) / top]);
  const line = points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(2)} ${y.toFixed(2)}`).join("");
  return h("figure.chart", { role: "img", "aria-label": `Commands a second over the last minute, with a peak of ${count(peak)}` },
    h("div.y-axis", {}, [top, top / 2, 0].map((value) => h("span", {}, count(value)))),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y })),
      line && [h("path.area", { d: `${line}V100H${points[0][0].toFixed(2)}z` }), h("path.line", { d: line })]),
    h("div.x-axis", {}, ["60 s ago", "30 s ago", "now"].map((label) => h("span", {}, label))));
}
