// Watches the cluster's status for as long as the console is open, whichever page is shown.

import { call } from "./api.js";
import { repeat } from "./live.js";

/** How many milliseconds of history are kept. */
export const span = 60_000;

/** @typedef {{at: number, rate: number}} Sample commands a second, since the sample before */

/** @type {{status?: any, error?: any, samples: Sample[]}} "pulse" is raised on the window after each change. */
export const pulse = { samples: [] };

/** @param {AbortSignal} signal */
export function startPulse(signal) {
  Object.assign(pulse, { status: undefined, error: undefined, samples: [] });
  let before = 0;
  repeat(signal, async () => {
    try {
      const status = await call("cluster/status", {}, signal), at = performance.now();
      if (status.incarnation === pulse.status?.incarnation) {
        const rate = (Math.max(status.position - pulse.status.position, 0) * 1000) / (at - before);
        pulse.samples = [...pulse.samples.filter((sample) => at - sample.at <= span), { at, rate }];
      }
      [pulse.status, pulse.error, before] = [status, undefined, at];
    } catch (error) {
      if (signal.aborted) return;
      pulse.error = error;
    }
    dispatchEvent(new Event("pulse"));
  });
}

/** @returns {{tone: "good" | "warn" | "bad" | "plain", text: string}} */
export function health() {
  const { status, error } = pulse;
  if (error) return { tone: "bad", text: "Unreachable" };
  if (!status) return { tone: "plain", text: "Connecting" };
  if (!status.leader) return { tone: "bad", text: "No leader" };
  if (status.paused) return { tone: "warn", text: "Paused" };
  const up = status.members.every((/** @type {any} */ member) => member.reachable);
  return up ? { tone: "good", text: "Healthy" } : { tone: "warn", text: "Degraded" };
}
