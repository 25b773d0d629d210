// Redrive and discard, for the dead rows of a queue or a group.

import { ask, perform } from "../dialogs.js";
import { h } from "../dom.js";
import { counted } from "../format.js";

/**
 * @typedef {object} Owner
 * @property {import("../route.js").View} view
 * @property {"queues" | "groups"} noun
 * @property {object} names the request's field that names the queue or group
 * @property {"message" | "event"} item
 */

const verbs = {
  redrive: { label: "Redrive", done: "Redrove", effect: "Workers get them again, with fresh attempts." },
  discard: { label: "Discard", done: "Discarded", effect: "They will never be delivered. This cannot be undone." },
};

/**
 * The buttons for one dead row, or for all.
 * @param {Owner} owner
 * @param {{ids: string[]} | {sequences: number[]}} [one]
 * @returns {HTMLElement}
 */
export function deadButtons({ view, noun, names, item }, one) {
  return h("span.buttons", {}, Object.entries(verbs).map(([verb, { label, done, effect }]) => {
    const destructive = verb === "discard";
    const onclick = async () => {
      const question = one ? `${label} ${item} “${Object.values(one)[0]}”?` : `${label} all dead ${item}s?`;
      if ((destructive || !one) && !(await ask(question, one ? effect.replace("They", "It") : effect, label, destructive))) return;
      await perform(async () => {
        let total = 0, reply;
        do {
          reply = await view.call(`${noun}/${verb}`, { ...names, ...(one ?? { all: true }) });
          total += reply.count;
        } while (reply.has_more);
        return `${done} ${counted(total, item)}`;
      });
    };
    return h(one ? "button.small" : "button", { "data-verb": verb, onclick }, one ? label : `${label} all`);
  }));
}
