// Tells what has changed from one view of the ring to the next.

/** @import { Ring } from "./types.js" */
/** @import { Labeller } from "./format.js" */
import { find, html } from "./dom.js";
import { blindLetter, epochChip, plural, routeText } from "./format.js";

const maxEvents = 100;
const list = find("#activity");
const clock = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

/** @type {Ring | undefined} */
let before;
let lastRoute = "";
let rotationsSeen = 0;
/** @type {string[]} Each blind stage's latest, which outlasts a moment with none. */
const epochs = [];
// Rotations with no other event between them share a line, or they would push out all the rest.
let rotationsInLine = 0;

/**
 * @param {string} tone
 * @param {...(Node | string)} parts
 */
function tell(tone, ...parts) {
  list.prepend(html("li", { class: tone }, html("time", {}, clock.format()), ...parts));
  list.children[maxEvents]?.remove();
  rotationsInLine = 0;
}

/**
 * Returns how many rotations the page has seen.
 * @param {Ring} ring
 * @param {Labeller} label
 */
export function noteChanges(ring, label) {
  if (before) {
    notePeers(before, ring, label);
    noteRotations(before, ring, label);
  } else {
    tell("quiet", `Watching ${plural(ring.peers.length, "peer")}${ring.links.length ? ` and ${plural(ring.links.length, "link")}` : ""}`);
  }
  noteRefreshes(ring);
  const routes = ring.routes.filter((route) => route.length > 1).map((route) => routeText(route, label));
  if (routes[0] && !routes.includes(lastRoute)) tell("", `${lastRoute ? "New route" : "Route"} ${(lastRoute = routes[0])}`);
  before = ring;
  return rotationsSeen;
}

/**
 * @param {Ring} old
 * @param {Ring} ring
 * @param {Labeller} label
 */
function notePeers(old, ring, label) {
  const states = new Map(old.peers.map((peer) => [peer.id, peer.state]));
  for (const { id, name, state } of ring.peers) {
    const was = states.get(id);
    states.delete(id);
    if (!was) tell("good", html("bdi", {}, name), ` joined as ${label(id)}`);
    else if (was !== "stopped" && state === "stopped") tell("bad", `Peer ${label(id)} stopped`);
    else if (was === "stopped" && state !== "stopped") tell("good", `Peer ${label(id)} started`);
  }
  for (const peer of old.peers.filter(({ id }) => states.has(id))) tell("bad", html("bdi", {}, peer.name), " left");
}

/**
 * @param {Ring} old
 * @param {Ring} ring
 * @param {Labeller} label
 */
function noteRotations(old, ring, label) {
  const counts = new Map(old.links.map((link) => [link.id, link.rotation?.count]));
  for (const { id, from, to, rotation } of ring.links) {
    const fresh = rotation ? rotation.count - (counts.get(id) ?? rotation.count) : 0;
    if (!rotation || fresh <= 0) continue;
    const inLine = rotationsInLine + fresh;
    if (rotationsInLine) list.firstElementChild?.remove();
    tell("rotation", `${label(from)} → ${label(to)} rotated to `, epochChip(rotation.epoch), inLine > 1 ? `, after ${plural(inLine - 1, "other rotation")}` : "");
    rotationsInLine = inLine;
    rotationsSeen += fresh;
  }
}

/** @param {Ring} ring */
function noteRefreshes(ring) {
  ring.blind.forEach(({ epoch }, index) => {
    if (!epoch) return;
    if (epochs[index] && epochs[index] !== epoch) tell("refresh", `Blind stage ${blindLetter(index)} refreshed to `, epochChip(epoch));
    epochs[index] = epoch;
  });
}
