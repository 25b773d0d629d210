// Numbers and times, for people.

import { h } from "./dom.js";

const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @type {(n: number) => string} */
export const count = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 }).format;

/**
 * @param {number} n
 * @param {string} noun
 * @returns {string}
 */
export function counted(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/**
 * Writes an amount in the largest unit that it fills.
 * @param {number} amount
 * @param {[number, string][]} units largest first
 * @returns {string}
 */
function scaled(amount, units) {
  const [size, name] = units.find(([size]) => amount >= size) ?? units[units.length - 1];
  return `${Number((amount / size).toFixed(amount < 10 * size ? 1 : 0))} ${name}`;
}

/**
 * @param {number} n
 * @returns {string}
 */
export function bytes(n) {
  return scaled(n, [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]);
}

/**
 * @param {string | undefined} seconds as the node writes it, such as "1.5s"
 * @returns {string}
 */
export function duration(seconds) {
  return seconds ? scaled(parseFloat(seconds), [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]]) : "–";
}

/**
 * A time in the browser's zone, with its date unless that is today.
 * @param {string} stamp
 * @returns {HTMLElement}
 */
export function time(stamp) {
  const date = new Date(stamp);
  const today = date.toDateString() === new Date().toDateString();
  return h(today ? "time" : "time.dated", { datetime: stamp, title: stamp }, (today ? clock : calendar).format(date));
}

/**
 * Makes a sentence of a problem's detail.
 * @param {string} detail
 * @returns {string}
 */
export function sentence(detail) {
  return detail.replace(/^\p{Ll}(?=\p{Ll}* )/u, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}
