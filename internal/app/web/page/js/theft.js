// Steal the shards: one prompt, answered by the ring and by two sets of copies.

/** @import { TheftEvent } from "./types.js" */
import { fill, find, html, say } from "./dom.js";
import { epochChip } from "./format.js";
import { events, messageOf, post } from "./server.js";

const button = find("#steal");
/** @type {HTMLInputElement} */
const prompt = find("#theft-prompt");
const outcomes = [...document.querySelectorAll("#outcomes article")];

/** @param {TheftEvent} event */
function show({ model, step, epochs, text, done }) {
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
  if (!epochs) return;
  fill(find("ul", outcome), epochs.map(([out, into], stage) =>
    html("li", {}, `Stage ${stage} → ${(stage + 1) % epochs.length}: `, epochChip(out), out === into ? " = " : " ≠ ", epochChip(into))));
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
    say("#theft-spoken", "The three answers are ready, below.");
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
