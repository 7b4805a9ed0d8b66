// A run that trains the model from nothing: its loss curve, and what each release writes.

/** @import { State, Training } from "./types.js" */
import { fill, find, html, say, setAttributes, svg } from "./dom.js";
import { count } from "./format.js";

/**
 * @param {[number, number][]} losses
 * @param {Training} training
 * @param {number} top
 */
function points(losses, { total }, top) {
  return losses.map(([tokens, loss]) => `${((100 * tokens) / total).toFixed(2)},${(100 - (100 * loss) / top).toFixed(2)}`).join(" ");
}

/** @param {Training} training */
function progressText({ tokens, total, losses, held_out: heldOut, done }) {
  const parts = [`${done ? "Trained on " : ""}${count(tokens)}${done ? "" : ` of ${count(total)}`} tokens`];
  const [last, lastHeldOut] = [losses.at(-1), heldOut.at(-1)];
  if (last) parts.push(`loss ${last[1].toFixed(2)}`);
  if (lastHeldOut) parts.push(`held-out loss ${lastHeldOut[1].toFixed(2)}`);
  return parts.join(" · ");
}

/** @param {State} state */
export function showTraining({ training }) {
  find("#training").hidden = find("#untaught").hidden = !training;
  find("#suggestions").hidden = Boolean(training);
  if (!training) return;
  const top = Math.ceil(Math.max(1, ...[...training.losses, ...training.held_out].map(([, loss]) => loss)));
  const progress = progressText(training);
  say("#training-progress", progress);
  say("#training-waiting", training.waiting ?? "");
  say("#training-problem", training.error ?? "");
  setAttributes(find("#curve"), { "aria-label": `The loss curve, at ${progress}` });
  setAttributes(find("#curve .loss"), { points: points(training.losses, training, top) });
  setAttributes(find("#curve .held-out"), { points: points(training.held_out, training, top) });
  const ticks = Array.from({ length: top + 1 }, (_, i) => top - i);
  fill(find("#curve-grid"), ticks.map((loss) => svg("path", { d: `M0 ${100 - (100 * loss) / top}H100` })));
  fill(find("#curve-ticks"), ticks.map((loss) => html("span", {}, String(loss))));
  say("#curve-end", `${count(training.total)} tokens`);
  fill(find("#samples"), training.samples.toReversed().map(({ tokens, revision, text }) =>
    html("li", {}, html("p", { class: "quiet small" }, `Revision ${revision}, after ${count(tokens)} tokens`), html("p", { class: "loot" }, text))));
}
