// Errors that an outage causes, and that stop being errors when it is over.

import { fill, find, prose } from "./dom.js";

let outages = 0;
let out = false;
/** @type {(() => void)[]} */
const waiting = [];

/** @param {boolean} broken Whether the ring is broken, or the peernode does not answer. */
export function noteOutage(broken) {
  if (broken) outages++;
  else if (out) for (const settle of waiting.splice(0)) settle();
  out = broken;
}

/**
 * Call it as a request begins. If the request fails, call what it returns with a function that withdraws the error.
 * @returns {(settle: () => void) => void}
 */
export function watchOutages() {
  const before = outages;
  return (settle) => {
    if (!out && outages > before) settle(); // It ended before the request did.
    else waiting.push(settle);
  };
}

/**
 * Empties a place for an error, and returns a function that shows one there until the next recovery.
 * @param {string} selector
 */
export function problemAt(selector) {
  const [place, afterOutage] = [find(selector), watchOutages()];
  fill(place, []);
  return (/** @type {string} */ text) => {
    fill(place, prose(text));
    afterOutage(() => fill(place, []));
  };
}
