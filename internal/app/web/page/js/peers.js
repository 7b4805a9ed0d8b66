// The table of peers.

/** @import { Peer, State } from "./types.js" */
import { switchPeer } from "./controls.js";
import { fill, find, html, keep, say, setAttributes } from "./dom.js";
import { count, labeller, plural, speed } from "./format.js";

const tones = { serving: "good", waiting: "warn", stopped: "bad" };

/** @param {State} state */
export function showPeers({ mode, ring }) {
  find("#peers").hidden = !ring;
  if (!ring) return;
  const label = labeller(ring);
  /** @param {Peer} peer */
  const create = (peer) => {
    const button = html("button", { type: "button" });
    button.addEventListener("click", () => switchPeer(peer.id));
    const action = mode === "demo" ? [html("td", { class: "number" }, peer.local ? button : "")] : [];
    return html("tr", {}, html("th", { scope: "row" }), html("td"), html("td", { class: "number speed" }), html("td", { class: "number sessions" }), ...action);
  };
  keep(find("#peer-rows"), ring.peers, create, (row, peer) => {
    const stopped = peer.state === "stopped";
    // In a broken ring, every peer would repeat what the diagram says.
    const why = peer.why && !ring.gap ? html("p", { class: "quiet small" }, peer.why) : "";
    fill(find("th", row), [html("span", { class: "badge" }, label(peer.id)), html("bdi", {}, peer.name), why]);
    fill(find("td", row), [html("span", { class: tones[peer.state] }, peer.state)]);
    fill(find(".speed", row), [stopped ? "" : speed(peer.speed)]);
    fill(find(".sessions", row), [stopped || peer.seat ? "" : count(peer.sessions)]);
    const verb = stopped ? "Start" : "Stop";
    for (const button of row.querySelectorAll("button")) fill(setAttributes(button, { "aria-label": `${verb} ${peer.name}` }), [verb]);
  });
  const omitted = ring.holders.reduce((sum, n) => sum + n, 0) - ring.peers.filter((peer) => peer.state !== "stopped").length;
  say("#peers-omitted", omitted > 0 ? `And ${plural(omitted, "other peer")}, which peernode status lists.` : "");
}
