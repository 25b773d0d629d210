// Keeps what is on the screen current, by asking again. Unlike following a stream, that costs the
// same however fast the cluster writes, and holds none of the browser's few connections.

import { h, update } from "./dom.js";
import { failure, notice, skeleton } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

const interval = 1000;

/** While this is paused, regions load once and then stay as they are. */
export const updates = { paused: false };

/**
 * Runs step now and then again and again, while the tab is seen, until signal ends.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} step
 * @param {() => boolean} [wanted]
 * @returns {Promise<void>}
 */
export async function repeat(signal, step, wanted = () => true) {
  for (let first = true; !signal.aborted; first = false) {
    const started = performance.now();
    if (first || (!document.hidden && wanted())) await step();
    // A step that is costly runs less often.
    const pause = Math.min(Math.max(interval, 4 * (performance.now() - started)), 5 * interval);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * An element that shows what render returns, with states for loading and for errors. It loads again
 * at once when "changed" is raised on the window.
 * @param {AbortSignal} signal
 * @param {() => Promise<Child>} render
 * @returns {HTMLElement & {reload: () => Promise<void>}}
 */
export function region(signal, render) {
  const trouble = h("div"), content = h("div", {}, skeleton());
  const element = h("div.region", { "aria-busy": "true" }, trouble, content);
  let latest = 0, shown = false;
  const reload = async () => {
    const attempt = ++latest;
    const [view, error] = await render().then((view) => [view], (error) => [null, error]);
    if (attempt !== latest || signal.aborted) return;
    // What was read stays up through an election, but not once it is refused.
    const stale = shown && ["Unavailable", "Unreachable"].includes(error?.code);
    update(trouble, stale && notice("warn", "This may be out of date.", error.message));
    if (!stale) update(content, error ? failure(error) : view);
    shown = stale || !error;
    element.removeAttribute("aria-busy");
  };
  addEventListener("changed", reload, { signal });
  repeat(signal, reload, () => !updates.paused);
  return Object.assign(element, { reload });
}
