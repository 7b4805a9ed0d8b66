// One answer in the conversation: its Markdown as it arrives, and then how it was made.

/** @import { Tree } from "./inline.js" */
/** @import { Labeller } from "./format.js" */
import { fill, html, prose, setAttributes } from "./dom.js";
import { duration, plural, routeText, speed } from "./format.js";
import { parseMarkdown } from "./markdown.js";

/**
 * @typedef {object} Chunk One event of /v1/chat/completions.
 * @property {{delta?: {content?: string | null, reasoning_content?: string | null}, finish_reason?: string | null}[]} choices
 * @property {{completion_tokens: number} | null} [usage]
 * @property {{route: string[] | null, rotations: number, failovers: number, cached: number, drafted: number, guessed: number}} [gimbal]
 */

/**
 * @param {Tree} tree
 * @returns {Node | string}
 */
function build(tree) {
  if (typeof tree === "string") return tree;
  const element = html(tree.tag, tree.attributes);
  for (const child of tree.children) element.append(build(child));
  return element;
}

export class Answer {
  text = "";
  thought = "";
  body = html("div", { class: "markdown", dir: "auto", "aria-busy": "true" });
  element = html("div", { class: "answer" }, html("span", { class: "unseen" }, "The model:"), this.body);

  #thought = html("p", { dir: "auto" });
  #note = html("p");
  #began = performance.now();
  #firstText = 0;
  #tokens = 0;
  #cutShort = false;
  /** @type {Chunk["gimbal"]} */
  #trip;
  #version;

  /** @param {string} version The tuned version that answers, if any. */
  constructor(version) {
    this.#version = version;
  }

  /** @param {Chunk} chunk */
  take(chunk) {
    const [choice] = chunk.choices;
    this.text += choice?.delta?.content ?? "";
    this.thought += choice?.delta?.reasoning_content ?? "";
    if (this.text || this.thought) this.#firstText ||= performance.now();
    this.#cutShort ||= choice?.finish_reason === "length";
    this.#tokens = chunk.usage?.completion_tokens ?? this.#tokens;
    this.#trip = chunk.gimbal ?? this.#trip;
  }

  draw() {
    if (this.thought && !this.#thought.parentNode) this.body.before(html("details", { class: "thought quiet small", open: "" }, html("summary", {}, "Reasoning"), this.#thought));
    fill(this.#thought, [this.thought]);
    fill(this.body, parseMarkdown(this.text).map(build));
  }

  /** @param {Labeller} label */
  summary(label) {
    const parts = [plural(this.#tokens, "token") + (this.#cutShort ? ", the limit" : "")];
    if (this.#version) parts.unshift(this.#version);
    if (this.#firstText) parts.push(`first in ${duration((this.#firstText - this.#began) / 1000)}`);
    if (this.#firstText && this.#tokens > 1) parts.push(`${speed((this.#tokens - 1) / ((performance.now() - this.#firstText) / 1000))} a second`);
    if (this.#trip?.route?.length) parts.push(routeText(this.#trip.route, label));
    if (this.#trip?.rotations) parts.push(`${plural(this.#trip.rotations, "rotation")} on the way`);
    if (this.#trip?.cached) parts.push(`${plural(this.#trip.cached, "prompt token")} cached`);
    if (this.#trip?.guessed) parts.push(`${plural(this.#trip.guessed, "trip")} round the ring saved by looking ahead`);
    if (this.#trip?.failovers) parts.push(`went on after ${plural(this.#trip.failovers, "failed route")}`);
    return parts.join(" · ");
  }

  /**
   * @param {string} note
   * @param {boolean} failed
   * @param {...HTMLElement} remedies
   */
  end(note, failed, ...remedies) {
    this.draw();
    this.body.removeAttribute("aria-busy");
    fill(setAttributes(this.#note, { class: failed ? "problem" : "note quiet small" }), [...prose(note), ...remedies]);
    this.element.append(this.#note);
  }
}
