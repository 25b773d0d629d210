// Shows payloads with their own digits, order and escapes.

import { h } from "./dom.js";
import { nesting, tokens } from "./json.js";

const previewLength = 200;
/** Past this length, colours would cost more elements than a browser lays out quickly. */
const colouredLength = 50_000;

/**
 * @param {string} json
 * @param {boolean} indented
 * @returns {import("./dom.js").Child}
 */
function highlight(json, indented) {
  if (json.length > colouredLength) return json;
  const all = [...tokens(json)].map(([token]) => token);
  let depth = 0;
  const gap = () => (indented ? "\n" + "  ".repeat(depth) : "");
  return all.map((token, i) => {
    depth += nesting(token);
    if (nesting(token) > 0) return nesting(all[i + 1]) < 0 ? token : token + gap();
    if (nesting(token) < 0) return nesting(all[i - 1]) > 0 ? token : gap() + token;
    if (token === ",") return token + gap();
    if (token === ":") return indented ? ": " : token;
    const kind = all[i + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal";
    return h(`span.json-${kind}`, {}, token);
  });
}

/**
 * The start of an item's data, on one line.
 * @param {{data?: string, erased?: boolean, redacted?: boolean}} item
 * @returns {import("./dom.js").Child}
 */
export function preview({ data = "", erased, redacted }) {
  return [
    erased && h("span.badge", {}, "erased"),
    redacted && h("span.badge.warn", {}, "redacted"),
    h("code.json", {}, highlight(data.slice(0, previewLength), false), data.length > previewLength && "…"),
  ];
}

/**
 * A whole payload, indented, with a button that copies it as it is stored.
 * @param {string} title
 * @param {string | undefined} json
 * @returns {import("./dom.js").Child}
 */
export function payload(title, json) {
  if (json === undefined) return null;
  const copy = h("button.quiet", {
    onclick: async () => {
      await navigator.clipboard.writeText(json);
      copy.textContent = "Copied";
    },
  }, "Copy");
  return h("section.payload", {},
    // Browsers keep the clipboard from pages that are served without TLS from another machine.
    h("header", {}, h("h3", {}, title), isSecureContext && copy),
    h("pre.json", { tabindex: 0 }, highlight(json, true)));
}
