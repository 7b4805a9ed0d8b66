// The ring's card: the diagram, the route, and what is missing if it is broken.

/** @import { Ring, State } from "./types.js" */
import { noteChanges } from "./activity.js";
import { showControls, switchPeer } from "./controls.js";
import { drawRing, isOn } from "./diagram.js";
import { find, say } from "./dom.js";
import { count, duration, heldBy, labeller, layers, routeText, stageName } from "./format.js";
import { drawSeats } from "./seats.js";

/** @type {string[][]} */
let routes = [];
const anyOf = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** @param {State} state */
export function showRing({ mode, model, ring }) {
  find("#ring").hidden = !ring;
  if (!ring) return;
  const label = labeller(ring);
  routes = ring.routes.length ? ring.routes : routes.slice(0, 1).filter((route) => hopsOf(route, ring).length === route.length);
  drawRing({ model, ring, routes, label, onClick: mode === "demo" ? switchPeer : undefined });
  drawSeats({ mode, model }, ring, label);
  showControls(ring, routes);
  const [first = 0, ...more] = missingStages(ring);
  showHub(ring, more.length ? `${more.length + 1} places` : stageName(model, first), noteChanges(ring, label));
  say("#gap", gapText({ mode, model, ring }));

  const [route] = routes;
  if (!route) return say("#route", ring.gap ? "No route" : "Waiting for a prompt");
  const wire = hopsOf(route, ring).reduce((sum, link) => sum + link.rtt_seconds / 2, 0);
  const others = routes.length > 1 ? ` · and ${routes.length - 1} more` : "";
  say("#route", `${ring.routes.length ? "Route" : "Last route"} ${routeText(route, label)} · ${duration(wire)} on the wire for each round trip${others}`);
}

/**
 * @param {string[]} route
 * @param {Ring} ring
 */
function hopsOf(route, ring) {
  return route.flatMap((id) => ring.links.find((link) => link.from === id && isOn(route, link)) ?? []);
}

/**
 * @param {Ring} ring
 * @param {string} missing
 * @param {number} rotations
 */
function showHub(ring, missing, rotations) {
  const next = Math.min(...ring.links.map((link) => (link.usable && link.rotation ? link.rotation.next_seconds : Infinity)));
  find("#hub-figure").classList.toggle("bad", Boolean(ring.gap));
  say("#hub-figure", ring.gap ? "Broken" : count(rotations));
  say("#hub-label", ring.gap ? `at ${missing.toLowerCase()}` : `rotation${rotations === 1 ? "" : "s"} seen`);
  say("#hub-note", ring.gap || next === Infinity ? "" : `next in ${Math.max(Math.ceil(next), 1)} s`);
}

/**
 * Lists every stage and seat that breaks the ring. An entry names only the first.
 * @param {Ring} ring
 */
function missingStages({ gap, holders }) {
  const empty = holders.flatMap((running, stage) => (running ? [] : stage));
  return !gap ? [] : empty.length ? empty : [gap.stage];
}

/** @param {State} state */
export function gapText({ mode, model, ring }) {
  if (!ring?.gap) return "";
  const missing = missingStages(ring);
  const stages = anyOf.format(missing.map((stage) =>
    `${stage === 0 ? "the entry" : stageName(model, stage).toLowerCase()} (${layers(heldBy(model, stage)?.layers ?? [0, 0])})`));
  const cause = ring.gap.unlinked && ring.holders.every(Boolean) ? `No working link leads to ${stages}` : `No peer is serving ${stages}`;
  if (mode !== "demo") return `The ring is broken: ${ring.gap.advice ?? cause}.${ring.gap.advice && missing.length > 1 ? ` ${cause}.` : ""}`;
  const stopped = ring.peers.some((peer) => peer.state === "stopped");
  return `${cause}, so nothing can be answered. ${stopped ? "Press Start all." : "The peers are reconnecting."}`;
}
