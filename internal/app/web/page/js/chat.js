// The conversation. It uses /v1/chat/completions, as any other program would.

/** @import { State } from "./types.js" */
import { Answer } from "./answer.js";
import { startAll } from "./controls.js";
import { find, html, say, setAttributes } from "./dom.js";
import { labeller } from "./format.js";
import { chosenVersion } from "./models.js";
import { watchOutages } from "./problems.js";
import { gapText } from "./ring.js";
import { events, messageOf, post } from "./server.js";

const drawPause = 50; // ms
const touch = matchMedia("(pointer: coarse)");

const conversation = find("#conversation");
const turns = find("#turns");
const send = find("#send");
/** @type {HTMLFormElement} */
const composer = find("#composer");
/** @type {HTMLTextAreaElement} */
const prompt = find("#prompt");

/** @type {{role: string, content: string}[]} */
let history = [];
/** @type {AbortController | undefined} */
let answering;
/** @type {State | undefined} */
let state;

/** @param {State} latest */
export function showChat(latest) {
  state = latest;
  find("#chat").hidden = latest.mode === "peer";
  // The field follows this attribute only until somebody edits it.
  if (latest.temperature !== undefined) setAttributes(find("#temperature"), { value: String(latest.temperature) });
}

/** @param {string} selector */
function setting(selector) {
  return /** @type {HTMLInputElement} */ (find(selector)).value.trim();
}

/** @param {string} question */
function requestFor(question) {
  const system = setting("#system") ? [{ role: "system", content: setting("#system") }] : [];
  return {
    model: chosenVersion() || state?.model.name,
    messages: [...system, ...history, { role: "user", content: question }],
    temperature: Number(setting("#temperature")),
    max_completion_tokens: Number(setting("#max-tokens")),
    stream: true,
    stream_options: { include_usage: true },
  };
}

/**
 * Keeps the end of the conversation in view, unless the reader has scrolled away from it.
 * @param {() => void} change
 */
function following(change) {
  const atEnd = conversation.scrollHeight - conversation.scrollTop - conversation.clientHeight < 40;
  change();
  if (atEnd) conversation.scrollTop = conversation.scrollHeight;
}

/** @param {AbortController | undefined} controller */
function setAnswering(controller) {
  answering = controller;
  send.textContent = controller ? "Stop" : "Send";
  send.classList.toggle("busy", Boolean(controller));
}

function startButton() {
  const button = html("button", { type: "button", "aria-label": "Start all the stopped peers" }, "Start all");
  button.addEventListener("click", startAll);
  return button;
}

/** @param {string} question */
async function ask(question) {
  const [answer, controller, asked] = [new Answer(chosenVersion()), new AbortController(), history];
  find("#welcome").hidden = true;
  turns.append(html("p", { class: "question", dir: "auto" }, html("span", { class: "unseen" }, "You: "), question), answer.element);
  conversation.scrollTop = conversation.scrollHeight;
  setAnswering(controller);
  say("#spoken", "Answering");
  let drawn = "";
  const drawing = setInterval(() => {
    if (drawn !== answer.thought + answer.text) following(() => answer.draw());
    drawn = answer.thought + answer.text;
  }, drawPause);
  const afterOutage = watchOutages();
  let note;
  let failed = false;
  try {
    for await (const chunk of events(await post("v1/chat/completions", requestFor(question), controller.signal))) answer.take(chunk);
    note = answer.summary(labeller(state?.ring));
  } catch (error) {
    failed = !controller.signal.aborted;
    note = failed ? messageOf(error) : "Stopped";
  }
  clearInterval(drawing);
  // The entry's own advice is for an operator at a terminal.
  const gap = failed && state?.mode === "demo" && gapText(state);
  following(() => (gap ? answer.end(gap, true, startButton()) : answer.end(note, failed)));
  if (failed) afterOutage(() => answer.end("This answer was lost to an outage, which is over. Ask again.", false));
  setAnswering(undefined);
  if (asked !== history) return; // A new chat has begun.
  say("#spoken", `${answer.body.innerText} ${gap || note}`);
  if (answer.text) history.push({ role: "user", content: question }, { role: "assistant", content: answer.text });
  else prompt.value ||= question;
}

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  const question = prompt.value;
  if (answering || !question.trim()) return;
  prompt.value = "";
  // Focus must not stay on what is now Stop. On a touch screen, the message box would bring up a keyboard over the answer.
  if (document.activeElement !== prompt) (touch.matches ? conversation : prompt).focus({ preventScroll: true });
  find("#live").scrollIntoView({ block: "nearest" }); // It has a box only on a narrow screen.
  void ask(question);
});

// A field that is folded away cannot show what is wrong with it.
composer.addEventListener("invalid", () => find("#settings").setAttribute("open", ""), { capture: true });

// A second click would otherwise take the focus back.
send.addEventListener("mousedown", (event) => event.preventDefault());

send.addEventListener("click", (event) => {
  if (!answering) return;
  event.preventDefault();
  answering.abort();
});

prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) answering?.abort();
});

for (const suggestion of find("#suggestions").children) {
  suggestion.addEventListener("click", () => {
    prompt.value = suggestion.textContent;
    composer.requestSubmit();
  });
}

find("#new-chat").addEventListener("click", () => {
  answering?.abort();
  history = [];
  turns.replaceChildren();
  say("#spoken", "");
  find("#welcome").hidden = false;
  prompt.focus();
});
