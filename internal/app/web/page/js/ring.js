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

/** @param {State} state */
export function showRing({ mode, model, ring }) {
  find("#ring").hidden = !ring;
  if (!ring) return;
  const label = labeller(ring);
  routes = ring.routes.length ? ring.routes : routes.slice(0, 1).filter((route) => hopsOf(route, ring).length === route.length);
  drawRing({ model, ring, routes, label, onClick: mode === "demo" ? switchPeer : undefined });
  drawSeats({ mode, model }, ring, label);
  showControls(ring, routes);
  showHub(ring, stageName(model, ring.gap?.stage ?? 0), noteChanges(ring, label));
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

/** @param {State} state */
function gapText({ mode, model, ring }) {
  const held = ring?.gap && heldBy(model, ring.gap.stage);
  if (!ring?.gap || !held) return "";
  const stage = `${ring.gap.stage === 0 ? "the entry" : stageName(model, ring.gap.stage).toLowerCase()} (${layers(held.layers)})`;
  const missing = ring.gap.unlinked ? `No working link leads to ${stage}` : `No peer is serving ${stage}`;
  if (mode !== "demo") return `The ring is broken: ${ring.gap.advice ?? missing}.`;
  const stopped = ring.peers.some((peer) => peer.state === "stopped");
  return `${missing}, so nothing can be answered. ${stopped ? "Start the stopped peers." : "The peers are reconnecting."}`;
}
