// The contributions table, and this folder's own balance.

/** @import { Accounts, State } from "./types.js" */
import { fill, find, html, say } from "./dom.js";
import { count, labeller, plural } from "./format.js";

/**
 * @param {Accounts} accounts
 * @param {State} state
 */
export function showLedger({ contributions, omitted, balance }, { mode, ring }) {
  find("#ledger").hidden = false;
  say("#ledger-title", { demo: "Contributions", peer: "Earnings", client: "Spending" }[mode]);
  if (balance) {
    const earned = mode === "peer" ? ["Earned ", html("strong", {}, count(balance.earned)), " credits, and spent "] : ["Spent "];
    const left = balance.credit_left && balance.tokens_left ? ` ${count(balance.credit_left)} are left to spend, which buy ${count(balance.tokens_left)} tokens.` : "";
    fill(find("#balance"), [...earned, html("strong", {}, count(balance.spent)), mode === "peer" ? "." : " credits.", left]);
  }
  const label = labeller(ring);
  const most = Math.max(1, ...contributions.map((c) => Number(c.credits)));
  find("#contributions").hidden = contributions.length === 0;
  fill(find("#contribution-rows"), contributions.map((c) => {
    const share = html("span", { class: "share" });
    share.style.setProperty("--share", String(Number(c.credits) / most));
    const name = html("th", { scope: "row" },
      ring?.peers.some((peer) => peer.id === c.peer) ? html("span", { class: "badge" }, label(c.peer)) : "",
      html("bdi", {}, c.name),
      c.self_reported ? html("span", { class: "quiet small" }, " self-reported") : "",
      ...(c.flags ?? []).map((reason) => html("p", { class: "bad small" }, `Isolated by an entry: ${reason}`)),
      share);
    return html("tr", {}, name, html("td", { class: "number" }, count(c.tokens)), html("td", { class: "number" }, count(c.credits)));
  }));
  const source = contributions.length ? "From the receipts that entries have signed." : "No receipts yet. They follow an answer by a few seconds.";
  const rest = omitted ? ` And ${plural(omitted, "smaller contribution")}, which peernode ledger lists.` : "";
  say("#ledger-note", mode === "client" && !contributions.length ? "" : source + rest);
}
