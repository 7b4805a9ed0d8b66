// Polls the peernode, and hands what it says to each part of the page.

/** @import { State } from "./types.js" */
import { showChat } from "./chat.js";
import { find, say, setAttributes } from "./dom.js";
import { modelText } from "./format.js";
import { showHealth } from "./health.js";
import { showLedger } from "./ledger.js";
import { showLinks } from "./links.js";
import { showMembers } from "./members.js";
import { listModels } from "./models.js";
import { showPeers } from "./peers.js";
import { noteOutage } from "./problems.js";
import { showRing } from "./ring.js";
import { get, messageOf } from "./server.js";
import "./theft.js";
import { showTraining } from "./training.js";

// Polling, unlike a stream, takes none of the six connections that a browser shares among all its tabs.
const pauses = { demo: 300, peer: 1000, client: 2000 };
const ledgerPause = 2000;
const modelsPause = 10_000;
const retryPause = 2000;

/** @type {State | undefined} */
let state;

/**
 * @param {string} text
 * @param {string} tone
 */
function showStatus(text, tone) {
  say("#status", text);
  setAttributes(find("#status"), { class: `pill ${tone}` });
}

/** @param {State} latest */
function show(latest) {
  const { mode, model, ring, self } = (state = latest);
  const layout = model.blind.length === 0 ? "ring" : model.stages.length > 1 ? "mixed" : "blind";
  setAttributes(document.body, { "data-mode": mode, "data-layout": layout, class: "" });
  for (const element of document.querySelectorAll("[data-demo]")) element.toggleAttribute("hidden", mode !== "demo");
  say("#offline", "");
  say("#model", modelText(model));
  say("#privacy", model.private ? "Only the entry sees your prompts." : "Prompts are not private from the peers.");
  if (self) showStatus(self.serving ? "Serving" : "Not serving", self.serving ? "good" : "bad");
  else if (ring) showStatus(ring.gap ? "The ring is broken" : "The ring is whole", ring.gap ? "bad" : "good");
  else showStatus("Client", "quiet");
  for (const part of [showChat, showHealth, showRing, showPeers, showLinks, showTraining]) part(latest);
  noteOutage(Boolean(ring?.gap));
}

async function pollState() {
  let latest;
  try {
    latest = /** @type {State} */ (await get("ui/v1/state"));
  } catch (error) {
    document.body.className = "offline";
    showStatus("Offline", "bad");
    noteOutage(true);
    say("#offline", `${messageOf(error)} This page will reconnect by itself.`);
    return retryPause;
  }
  show(latest);
  return pauses[latest.mode];
}

async function pollLedger() {
  try {
    if (state) showLedger(await get("ui/v1/ledger"), state);
  } catch (error) {
    say("#ledger-note", messageOf(error));
  }
  return ledgerPause;
}

async function pollMembers() {
  try {
    if (state?.self?.stage === 0) showMembers(await get("ui/v1/members"));
  } catch (error) {
    say("#members-note", messageOf(error));
  }
  return ledgerPause;
}

async function pollModels() {
  // The last list stands after a failure, which pollState or the next answer reports.
  if (state && state.mode !== "peer") await listModels().catch(() => {});
  return modelsPause;
}

/** @param {() => Promise<number>} poll It returns the pause before the next. A hidden page waits until it is shown. */
function repeat(poll) {
  if (document.hidden) document.addEventListener("visibilitychange", () => repeat(poll), { once: true });
  else void poll().then((pause) => setTimeout(repeat, pause, poll));
}

// A button here often has another job once it has been pressed, so a double click counts as one.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("button, .switchable")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// Whoever has just tuned a version comes back from a terminal.
addEventListener("focus", () => void pollModels());

await pollState();
repeat(pollState);
repeat(pollLedger);
repeat(pollMembers);
repeat(pollModels);
