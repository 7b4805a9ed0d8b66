// How figures, epochs and peers are written.

/** @import { Model, Ring } from "./types.js" */
import { html } from "./dom.js";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number | string} value A string keeps an integer of any size exact. */
export function count(value) {
  return whole.format(typeof value === "string" ? BigInt(value) : value);
}

/** @param {number} tokensPerSecond */
export function speed(tokensPerSecond) {
  return (tokensPerSecond < 10 ? brief : whole).format(tokensPerSecond);
}

/**
 * @param {number} n
 * @param {string} noun
 * @param {string} [several]
 */
export function plural(n, noun, several = `${noun}s`) {
  return `${count(n)} ${n === 1 ? noun : several}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  return seconds < 1 ? `${brief.format(seconds * 1000)} ms` : `${brief.format(seconds)} s`;
}

/** @param {[number, number]} range */
export function layers([first, last]) {
  return first === last ? `layer ${first}` : `layers ${first}–${last}`;
}

const seatCount = 3;

/** @param {number} index */
export function blindLetter(index) {
  return String.fromCharCode(97 + index);
}

/**
 * The stage numbers of a blind stage's seats.
 * @param {Model} model
 * @param {number} index
 */
export function seatsOf(model, index) {
  return Array.from({ length: seatCount }, (_, seat) => model.stages.length + seatCount * index + seat);
}

/**
 * @param {Model} model
 * @param {number} stage
 */
export function heldBy(model, stage) {
  return model.stages[stage] ?? model.blind[Math.floor((stage - model.stages.length) / seatCount)];
}

/**
 * @param {Model} model
 * @param {number} stage
 */
export function stageName(model, stage) {
  const seat = stage - model.stages.length;
  if (seat >= 0) return `Seat ${blindLetter(Math.floor(seat / seatCount))}${(seat % seatCount) + 1}`;
  return stage === 0 ? "Entry" : `Stage ${stage}`;
}

/** @param {string} id */
export function shortID(id) {
  return id.slice(-6);
}

/** @param {string} epoch */
export function hue(epoch) {
  return String(parseInt(epoch.slice(0, 4), 16) % 360);
}

/** @param {string} epoch */
export function epochChip(epoch) {
  const chip = html("span", { class: "epoch" }, epoch.slice(0, 6));
  chip.style.setProperty("--hue", hue(epoch));
  return chip;
}

/** @typedef {(id: string) => string} Labeller */

/**
 * Gives each peer a label that fits in the diagram: 1b is the second holder of stage 1, and a2b of seat a2.
 * @param {Ring | undefined} ring
 * @returns {Labeller}
 */
export function labeller(ring) {
  /** @type {Map<string, string>} */
  const labels = new Map();
  /** @type {number[]} */
  const seen = [];
  for (const { id, stage, seat } of ring?.peers ?? []) {
    const index = seen[stage] ?? 0;
    seen[stage] = index + 1;
    labels.set(id, (seat ?? stage) + (index < 26 ? String.fromCharCode(97 + index) : `.${index + 1}`));
  }
  return (id) => labels.get(id) ?? shortID(id);
}

/**
 * @param {string[]} route
 * @param {Labeller} label
 */
export function routeText(route, label) {
  return [...route, ...route.slice(0, route.length > 1 ? 1 : 0)].map(label).join(" → ");
}

/** @param {Model} model */
export function modelText(model) {
  return `${model.name} · ${model.quant}`;
}
