// A place in the console is #/PAGE?NAME=VALUE, so that any name can be linked to.

/** @typedef {Record<string, string | undefined>} Params */

/**
 * What a page is given.
 * @typedef {object} View
 * @property {Params} params
 * @property {Params} scope the tenant, database and partition, where they are not the defaults
 * @property {AbortSignal} signal ends when the user leaves the page
 * @property {(name: string, request?: object) => Promise<any>} call runs an operation in the scope
 */

/** @returns {{page: string, params: Params, scope: Params}} */
export function here() {
  const [, page, query] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const params = Object.fromEntries(new URLSearchParams(query));
  const { tenant, database, partition } = params;
  return { page: page || "overview", params, scope: { tenant, database, partition } };
}

/**
 * The address of a page, in the present scope unless params name another.
 * @param {string} page
 * @param {Params} [params]
 * @returns {string}
 */
export function href(page, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...here().scope, ...params })) if (value) query.set(name, value);
  return `#/${page}${query.size ? "?" : ""}${query}`;
}

/**
 * The address of a topic, a stream or a whole set.
 * @param {{set?: string, stream?: string, topic?: string, partition?: string}} log
 * @returns {string}
 */
export function logHref({ set, stream, topic, partition = here().scope.partition }) {
  return topic ? href("topics", { topic, partition }) : href("streams", { set, stream, partition });
}
