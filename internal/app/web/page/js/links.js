// The table of links: the whole ring's, or a holder's own.

/** @import { Ring, State, Status } from "./types.js" */
import { fill, find, html, say } from "./dom.js";
import { count, duration, epochChip, labeller, shortID } from "./format.js";

/** @typedef {{name: string, state: string, rtt: number, rotation?: {epoch: string, count: number}}} Row */

// The words of `peernode status`.
const plainStates = new Map([["frozen", "offline"], ["dead", "broken"], ["stale", "outdated"]]);

/**
 * @param {Ring} ring
 * @returns {Row[]}
 */
function ringRows(ring) {
  const label = labeller(ring);
  return ring.links.map((link) => ({
    name: `${label(link.from)} → ${label(link.to)}`,
    state: link.usable ? "live" : "down",
    rtt: link.rtt_seconds,
    rotation: link.rotation,
  }));
}

/**
 * @param {Status} self
 * @returns {Row[]}
 */
function ownRows(self) {
  return self.links.map((link) => ({
    name: `${link.side === "in" ? "from" : "to"} ${shortID(link.peer)}`,
    state: link.state === "live" && !link.verified ? "unverified" : plainStates.get(link.state) ?? link.state,
    rtt: link.rtt_seconds,
    rotation: { epoch: link.epoch, count: link.rotations },
  }));
}

const order = new Intl.Collator("en", { numeric: true });

/** @param {State} state */
export function showLinks({ ring, self }) {
  const rows = ring ? ringRows(ring) : self ? ownRows(self) : [];
  find("#links").hidden = rows.length === 0;
  fill(find("#link-rows"), rows.sort((a, b) => order.compare(a.name, b.name)).map(({ name, state, rtt, rotation }) =>
    html("tr", {},
      html("th", { scope: "row" }, name),
      html("td", { class: state === "live" ? "good" : "warn" }, state),
      html("td", {}, rotation ? epochChip(rotation.epoch) : ""),
      html("td", { class: "number" }, rotation ? count(rotation.count) : ""),
      html("td", { class: "number" }, rtt > 0 ? duration(rtt) : ""))));
  say("#links-note", rows.some((row) => !row.rotation) ? "Only a link's two ends know its epoch, so some are blank here." : "");
}
