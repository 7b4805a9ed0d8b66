// An operator's own peer.

/** @import { State } from "./types.js" */
import { fill, find, html, prose, say } from "./dom.js";
import { count, layers, plural, speed, stageName } from "./format.js";

/** @type {Record<string, string>} */
const reaches = {
  public: "Public: other peers have dialled it",
  relayed: "Through a relay",
  unconfirmed: "Not yet confirmed by other peers",
  loopback: "This machine only",
};

/** @param {State} state */
export function showHealth({ model, self }) {
  find("#health").hidden = !self;
  if (!self) return;
  say("#why", self.serving ? "" : `Not serving: ${self.why}.`);
  fill(find("#warnings"), self.warnings.map((warning) => html("li", {}, ...prose(warning))));
  const { audits } = self;
  /** @type {[string, string | undefined][]} */
  const facts = [
    ["Holds", `${stageName(model, self.stage)}, ${layers(self.layers)}`],
    ["Operator", self.operator],
    ["Sessions", self.seat ? "" : count(self.sessions)],
    ["Speed", `${speed(self.speed)} tokens a second through this ${self.seat ? "seat" : "stage"}`],
    ["Work", plural(self.tokens, "token")],
    ["Cache", self.seat ? "" : `${count(self.cache_tokens_used)} of ${plural(self.cache_tokens, "token")} reserved`],
    ["Lease ends", self.lease_ends && new Date(self.lease_ends).toLocaleString()],
    ["Audits", audits && `${count(audits.audits)}, with ${plural(audits.disagreements, "disagreement")} and ${plural(audits.isolated_holders, "holder")} isolated`],
    ["Reach", reaches[self.reach ?? ""] ?? self.reach],
    ["Peer ID", self.peer],
    ["Addresses", self.addrs.map((address) => address.replace(`/p2p/${self.peer}`, "")).join("\n")],
  ];
  fill(find("#facts"), facts.flatMap(([name, value]) => (value ? html("div", {}, html("dt", {}, name), html("dd", {}, value)) : [])));
}
