// The public HTTP interface, called with the user's key. The key lives in this tab only.

import { parseReply } from "./json.js";

const storedKey = "keyload.key";

/** A refusal or a failure, as the node words it. */
class Problem extends Error {
  /** @param {{code: string, detail: string}} problem */
  constructor({ code, detail }) {
    super(detail);
    this.code = code;
  }
}

/** @returns {boolean} */
export function signedIn() {
  return sessionStorage.getItem(storedKey) !== null;
}

/**
 * Keeps a key, if the cluster knows it.
 * @param {string} key
 * @returns {Promise<void>}
 */
export async function signIn(key) {
  if (!/^[!-~]+$/.test(key)) throw new Problem({ code: "Unauthenticated", detail: "that is not a key; copy it again, whole" });
  await post(key, "cluster/status", {});
  sessionStorage.setItem(storedKey, key);
}

/**
 * Forgets the key, and raises "signout" on the window.
 * @param {Problem} [reason]
 */
export function signOut(reason) {
  sessionStorage.removeItem(storedKey);
  dispatchEvent(new CustomEvent("signout", { detail: reason }));
}

/**
 * Runs an operation. Each payload in the reply is a string of its exact JSON.
 * @param {string} name
 * @param {object} request
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export async function call(name, request, signal) {
  try {
    return await post(sessionStorage.getItem(storedKey) ?? "", name, request, signal);
  } catch (error) {
    if (error instanceof Problem && error.code === "Unauthenticated" && signedIn()) signOut(error);
    throw error;
  }
}

/**
 * @param {string} key
 * @param {string} name
 * @param {object} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
async function post(key, name, request, signal) {
  const patience = AbortSignal.timeout(30_000);
  let response, body;
  try {
    response = await fetch(`../v1/${name}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
      body: JSON.stringify(request),
      signal: signal ? AbortSignal.any([signal, patience]) : patience,
    });
    body = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new Problem({ code: "Unreachable", detail: "this node does not answer; check that it runs, or open the console of another" });
  }
  if (response.ok) return parseReply(body);
  if (response.headers.get("Content-Type") === "application/problem+json") throw new Problem(JSON.parse(body));
  throw new Problem({ code: "Unreachable", detail: `a proxy answered with status ${response.status}; check that it reaches a node` });
}
