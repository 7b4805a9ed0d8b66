// Steal the shards: one prompt, answered by the ring and by each set of copies.

/** @import { TheftEvent } from "./types.js" */
import { fill, find, html, say, svg } from "./dom.js";
import { count, epochChip } from "./format.js";
import { problemAt } from "./problems.js";
import { events, messageOf, post } from "./server.js";

const button = find("#steal");
/** @type {HTMLInputElement} */
const prompt = find("#theft-prompt");
const cancel = find("#cancel-theft");

/** @type {AbortController | undefined} */
let stealing;
/** @type {Map<string, boolean>} Whether each thief's copies fit together. */
const fitting = new Map();

/**
 * @param {string} model
 * @param {string | null} answer
 */
function verdict(model, answer) {
  const same = answer === find('[data-model="ring"] .loot').textContent;
  if (fitting.get(model)) return `This thief succeeded. The copies fit, and ${same ? "give the ring's own answer" : "differ from the ring only by rounding"}.`;
  return `This thief failed. ${model === "one-seat" ? "One share is random numbers" : "The copies do not fit together"}${same ? "" : ", so the answer is noise"}.`;
}

/** @param {TheftEvent} event */
function show({ model, step, epochs, shares, spread, fits, text, done }) {
  const outcome = find(`#outcomes [data-model="${model}"]`);
  const loot = find(".loot", outcome);
  if (step) {
    loot.classList.add("pending");
    fill(loot, [`${step}…`]);
  }
  if ((text || done) && loot.classList.contains("pending")) {
    loot.classList.remove("pending");
    fill(loot, []);
  }
  loot.append(text ?? "");
  if (done && fitting.has(model)) fill(find(".verdict", outcome), [verdict(model, loot.textContent)]);
  if (epochs || shares) fitting.set(model, Boolean(fits));
  if (shares && spread) {
    fill(find("ul", outcome), [
      ...shares.map(({ seat, epoch }) => html("li", {}, `Seat ${seat}, epoch `, epochChip(epoch))),
      html("li", {}, histogram(spread.counts), `The first matrix's numbers, from −${count(spread.largest)} to ${count(spread.largest)}`),
    ]);
  }
  if (!epochs) return;
  fill(find("ul", outcome), epochs.map(([out, into], stage) =>
    html("li", {}, `Stage ${stage} → ${(stage + 1) % epochs.length}, epochs `, epochChip(out), out === into ? " = " : " ≠ ", epochChip(into))));
}

/** @param {number[]} counts */
function histogram(counts) {
  const tallest = Math.max(...counts);
  return svg("svg", { class: "spread", viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    ...counts.map((n, x) => svg("rect", { x, y: 1 - n / tallest, width: 0.85, height: n / tallest })));
}

/** @param {string} note */
function reset(note) {
  say("#theft-spoken", note);
  fitting.clear();
  for (const part of document.querySelectorAll("#outcomes :is(.loot, .verdict, ul)")) fill(part, []);
}

/** @param {AbortController | undefined} controller */
function setStealing(controller) {
  stealing = controller;
  if (controller) button.setAttribute("aria-disabled", "true");
  else button.removeAttribute("aria-disabled");
  if (document.activeElement === cancel) button.focus();
  cancel.hidden = !controller;
}

function summary() {
  const winners = [...fitting].filter(([, fits]) => fits).map(([model]) => `“${find(`[data-model="${model}"] h3`).textContent}”`);
  return `Of ${fitting.size} thieves, ${winners.length ? `only ${winners.join(" and ")}` : "none"} got a working model.`;
}

async function steal() {
  const [controller, report] = [new AbortController(), problemAt("#theft-problem")];
  setStealing(controller);
  reset("Stealing…");
  try {
    for await (const event of events(await post("ui/v1/demo/steal", { prompt: prompt.value }, controller.signal))) {
      if (event.again) reset("A peer stopped, so the thieves have begun again on another route…");
      else show(event);
    }
    say("#theft-spoken", summary());
  } catch (error) {
    say("#theft-spoken", controller.signal.aborted ? "Cancelled." : "");
    if (!controller.signal.aborted) report(messageOf(error));
    for (const loot of document.querySelectorAll(".loot.pending")) fill(loot, []);
  }
  setStealing(undefined);
}

find("#theft-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!stealing) void steal();
});

cancel.addEventListener("click", () => stealing?.abort());
