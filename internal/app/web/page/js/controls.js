// What the demo lets a visitor do to its peers.

/** @import { Peer, Ring } from "./types.js" */
import { find, setAttributes } from "./dom.js";
import { problemAt } from "./problems.js";
import { messageOf, post } from "./server.js";

/** @type {Peer[]} */
let peers = [];
/** @type {Peer | undefined} */
let victim;

/** @param {string[]} paths */
async function command(...paths) {
  const report = problemAt("#control-problem");
  try {
    await Promise.all(paths.map((path) => post(`ui/v1/demo/${path}`)));
  } catch (error) {
    report(messageOf(error));
  }
}

/** @param {Peer} peer */
function switchPath(peer) {
  return `peers/${encodeURIComponent(peer.name)}/${peer.state === "stopped" ? "start" : "stop"}`;
}

/** @param {string} id A peer to stop if it runs, and otherwise to start. */
export function switchPeer(id) {
  void command(...peers.filter((peer) => peer.id === id).map(switchPath));
}

export function startAll() {
  void command(...peers.filter((peer) => peer.state === "stopped").map(switchPath));
}

/**
 * @param {Ring} ring
 * @param {string[][]} routes
 */
export function showControls(ring, routes) {
  peers = ring.peers.filter((peer) => peer.local);
  // The most telling peer to stop is one that an answer is using, and whose stage has another holder.
  const used = [...routes.flat(), ...ring.seated];
  /** @param {Peer} peer */
  const merit = (peer) => 4 * Number((ring.holders[peer.stage] ?? 0) > 1) + 2 * Number(used.includes(peer.id)) + Number(peer.stage > 0);
  [victim] = peers.filter((peer) => peer.state !== "stopped").sort((a, b) => merit(b) - merit(a));
  setAttributes(find("#stop-one"), { "aria-disabled": String(!victim) });
  setAttributes(find("#start-all"), { "aria-disabled": String(peers.every((peer) => peer.state !== "stopped")) });
}

find("#rotate").addEventListener("click", () => void command("rotate"));
find("#refresh").addEventListener("click", () => void command("refresh"));
find("#stop-one").addEventListener("click", () => victim && switchPeer(victim.id));
find("#start-all").addEventListener("click", startAll);
