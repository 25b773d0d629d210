// JSON.parse rounds large numbers, reorders keys and rewrites escapes. So payloads stay text here.

const payloadKeys = new Set(['"data"', '"headers"', '"state"', '"receipt"']);
const literalEnd = /[,\]}]|$/g;

/**
 * Yields each token of compact JSON, with its offset.
 * @param {string} json
 * @returns {Generator<[string, number]>}
 */
export function* tokens(json) {
  for (let start = 0, end; start < json.length; start = end) {
    end = start + 1;
    if (json[start] === '"') {
      while (end < json.length && json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      end++;
    } else if (!"{}[]:,".includes(json[start])) {
      literalEnd.lastIndex = end;
      end = literalEnd.exec(json)?.index ?? json.length;
    }
    yield [json.slice(start, end), start];
  }
}

/**
 * How a token changes the depth of nesting.
 * @param {string} token
 * @returns {number}
 */
export function nesting(token) {
  return token === "{" || token === "[" ? 1 : token === "}" || token === "]" ? -1 : 0;
}

/**
 * Parses a reply, leaving each payload in it as a string of its exact JSON.
 * @param {string} json
 * @returns {any}
 */
export function parseReply(json) {
  let quoted = "", copied = 0, previous = "", payload = -1, depth = 0;
  for (const [token, offset] of tokens(json)) {
    const end = offset + token.length;
    if (payload < 0) {
      if (token === ":" && payloadKeys.has(previous)) payload = end;
    } else if ((depth += nesting(token)) === 0) {
      quoted += json.slice(copied, payload) + JSON.stringify(json.slice(payload, end));
      [copied, payload] = [end, -1];
    }
    previous = token;
  }
  return JSON.parse(quoted + json.slice(copied));
}
