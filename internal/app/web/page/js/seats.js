// The blind stages: each one's epoch, and the holders of its three seats.

/** @import { BlindState, Peer, Ring, State } from "./types.js" */
/** @import { Labeller } from "./format.js" */
import { switchPeer } from "./controls.js";
import { classes, fill, find, html, keep, setAttributes } from "./dom.js";
import { blindLetter, epochChip, layers, plural, seatsOf, stageName } from "./format.js";

const maxDrawn = 4;

/**
 * @param {State} state
 * @param {Ring} ring
 * @param {Labeller} label
 */
export function drawSeats({ mode, model }, ring, label) {
  find("#blind").hidden = model.blind.length === 0;
  if (model.blind.length === 0) return;
  const busy = ring.seated.length > 0;
  const used = new Set([...ring.routes.flat(), ...ring.seated]);

  /** @param {Peer} peer */
  const createHolder = (peer) => {
    if (mode !== "demo" || !peer.local) return html("span");
    const button = html("button", { type: "button" });
    button.addEventListener("click", () => switchPeer(peer.id));
    return button;
  };
  /**
   * @param {HTMLElement} box
   * @param {number} stage
   */
  const fillBox = (box, stage) => {
    const drawn = ring.peers.filter((peer) => peer.stage === stage).filter((peer, i) => i < maxDrawn || used.has(peer.id));
    const more = (ring.holders[stage] ?? 0) - drawn.filter((peer) => peer.state !== "stopped").length;
    box.classList.toggle("missing", ring.gap?.stage === stage || !ring.holders[stage]);
    fill(find("p", box), [stageName(model, stage) + (more > 0 ? ` +${more}` : "")]);
    keep(find(".holders", box), drawn, createHolder, (holder, peer) => {
      const routed = peer.state === "serving" && used.has(peer.id);
      setAttributes(holder, { class: classes({ holder: true, [peer.state]: true, routed }), title: `${peer.name}: ${peer.why ?? peer.state}` });
      if (holder.localName === "button") setAttributes(holder, { "aria-label": `${label(peer.id)}: ${peer.state === "stopped" ? "start" : "stop"} this peer` });
      fill(holder, [label(peer.id)]);
    });
  };
  const createBox = () => html("div", { class: "seat" }, html("p", { class: "small" }), html("div", { class: "holders" }));

  // With ordinary stages, the diagram has the entry.
  keep(find("#blind-entry"), model.stages.length === 1 ? [{ id: "0" }] : [], createBox, (box) => fillBox(box, 0));
  find("#spokes").classList.toggle("flowing", busy);
  const stages = model.blind.map((held, index) => ({ id: blindLetter(index), index, ...held }));
  const createStage = () => html("div", { class: "blind-stage" }, html("div", { class: "seats" }), html("p", { class: "standing small" }));
  keep(find("#blind-stages"), stages, createStage, (element, { id, index, layers: held }) => {
    keep(find(".seats", element), seatsOf(model, index).map((stage) => ({ id: String(stage) })), createBox, (box, seat) => fillBox(box, Number(seat.id)));
    fill(find(".standing", element), [html("strong", {}, `Blind stage ${id}`), ` · ${layers(held)} · `, ...standing(ring.blind[index])]);
  });
}

/** @param {BlindState | undefined} stage */
function standing(stage) {
  if (!stage?.epoch) return ["no epoch that all three seats have"];
  const next = stage.refreshing ? "refreshing now" : stage.waits ? `the next waits for ${stage.waits}` : `next in ${countdown(stage.next_seconds)}`;
  return ["epoch ", epochChip(stage.epoch), ` after ${plural(stage.refreshes, "refresh", "refreshes")} · ${next}`];
}

/** @param {number} seconds */
function countdown(seconds) {
  return seconds < 120 ? `${Math.max(Math.ceil(seconds), 1)} s` : `${Math.round(seconds / 60)} min`;
}
