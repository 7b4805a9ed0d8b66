// Steal the shards: one prompt, answered by the ring and by each set of copies.

/** @import { TheftEvent } from "./types.js" */
import { fill, find, html, say, svg } from "./dom.js";
import { count, epochChip } from "./format.js";
import { events, messageOf, post } from "./server.js";

const button = find("#steal");
/** @type {HTMLInputElement} */
const prompt = find("#theft-prompt");
const outcomes = [...document.querySelectorAll("#outcomes article")];

/** @param {TheftEvent} event */
function show({ model, step, epochs, shares, spread, text, done }) {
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
  if (shares && spread) {
    fill(find("ul", outcome), [
      ...shares.map(({ seat, epoch }) => html("li", {}, `Seat ${seat}, epoch `, epochChip(epoch))),
      html("li", {}, histogram(spread.counts), `The first matrix's numbers, from −${count(spread.largest)} to ${count(spread.largest)}`),
    ]);
  }
  if (!epochs) return;
  fill(find("ul", outcome), epochs.map(([out, into], stage) =>
    html("li", {}, `Stage ${stage} → ${(stage + 1) % epochs.length}: `, epochChip(out), out === into ? " = " : " ≠ ", epochChip(into))));
}

/** @param {number[]} counts */
function histogram(counts) {
  const tallest = Math.max(...counts);
  return svg("svg", { class: "spread", viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    ...counts.map((n, x) => svg("rect", { x, y: 1 - n / tallest, width: 0.85, height: n / tallest })));
}

async function steal() {
  button.setAttribute("aria-disabled", "true");
  say("#theft-problem", "");
  say("#theft-spoken", "Stealing");
  for (const outcome of outcomes) {
    fill(find(".loot", outcome), []);
    fill(find("ul", outcome), []);
  }
  try {
    for await (const event of events(await post("ui/v1/demo/steal", { prompt: prompt.value }))) show(event);
    say("#theft-spoken", "The answers are ready, below.");
  } catch (error) {
    say("#theft-problem", messageOf(error));
    for (const loot of document.querySelectorAll(".loot.pending")) fill(loot, []);
  }
  button.removeAttribute("aria-disabled");
}

find("#theft-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!button.hasAttribute("aria-disabled")) void steal();
});
