import { h } from "../dom.js";
import { sentence } from "../format.js";
import { region } from "../live.js";
import { payload } from "../payload.js";
import { href } from "../route.js";
import { badge, empty, facts, heading, panel } from "../ui.js";

/** @typedef {import("../dom.js").Child} Child */

/**
 * @param {import("../route.js").View} view
 * @returns {Child}
 */
export function receipts(view) {
  const { id } = view.params;
  const input = h("input", { value: id, required: true, placeholder: "Command ID", "aria-label": "Command ID", spellcheck: "false" });
  /** @type {(event: Event) => void} */
  const submit = (event) => {
    event.preventDefault();
    location.assign(href("receipts", { id: input.value }));
  };
  return [
    heading("Receipts", "What became of a command. Each principal sees the outcomes of its own."),
    panel(h("form.lookup", { onsubmit: submit }, input, h("button.primary", {}, "Look up")), null, id
      ? region(view.signal, () => view.call("receipts/get", { command_id: id }).then(outcome, unknown))
      : empty("receipts", "Look up a command", "After a timeout, its ID tells you whether it happened.")),
  ];
}

/**
 * @param {{operation: string, receipt?: string, error?: any}} stored
 * @returns {Child}
 */
function outcome({ operation, receipt, error }) {
  if (receipt) {
    const { time, position } = JSON.parse(receipt);
    return [facts({ Outcome: badge("applied", "good"), Operation: operation, Decided: time, Position: position }), payload("Receipt", receipt)];
  }
  return facts({
    Outcome: badge("rejected", "bad"), Operation: operation, Code: error.code, Detail: sentence(error.detail),
    Mutation: error.mutation, "Revision then": error.current_revision,
  });
}

/**
 * @param {any} error
 * @returns {Child}
 */
function unknown(error) {
  if (error.code === "CommandExpired") {
    return empty("search", "This ID has expired", "Its deadline has passed, and its outcome is no longer kept. The data shows whether it took effect.");
  }
  if (error.code !== "NotFound") throw error;
  return empty("search", "No outcome under this ID", "Your principal has had no such command decided so far. It is safe to send it again, under the same ID.");
}
