// An entry's lists of members and invites, and the stages that need help.

/** @import { Invite, Member, Members, Place } from "./types.js" */
import { fill, find, html, prose, say } from "./dom.js";
import { count, plural, shortID } from "./format.js";
import { showTraffic } from "./traffic.js";

const relative = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const units = [["day", 86_400], ["hour", 3600], ["minute", 60]];

/**
 * @param {string} time
 * @param {string} now
 */
function when(time, now) {
  const seconds = (Date.parse(time) - Date.parse(now)) / 1000;
  const [unit, length] = units.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  if (unit && length) return relative.format(Math.round(seconds / length), unit);
  return seconds > 0 ? "within a minute" : "just now";
}

/**
 * @param {Place} place
 * @param {string} id
 */
function who({ operator, role, stage_name }, id) {
  const what = role === "holder" && stage_name ? `holder of ${stage_name}` : role;
  return html("th", { scope: "row" }, html("bdi", {}, operator), " ", html("code", { class: "quiet" }, shortID(id)), note(what));
}

/** @param {string} text */
function note(text) {
  return text ? html("p", { class: "quiet small" }, text) : "";
}

/** @param {Member | Invite} row */
function creditLeft({ credit_left, tokens_left }) {
  return html("td", { class: "number" }, credit_left === undefined ? "" : count(credit_left), note(tokens_left === undefined ? "" : plural(tokens_left, "token")));
}

/**
 * @param {Member} member
 * @param {string} now
 */
function memberRow(member, now) {
  const away = member.last_seen ? `last seen ${when(member.last_seen, now)}` : "offline";
  const [state, tone] = member.revoked ? ["revoked", "bad"] : member.online ? ["online", member.unused ? "warn" : "good"] : [away, "quiet"];
  const holds = member.stage !== undefined;
  return html("tr", {}, who(member, member.peer),
    html("td", {}, html("span", { class: tone }, state), note(member.unused ?? "")),
    html("td", { class: "number" }, holds ? count(member.tokens) : "", note(holds ? plural(member.earned, "credit") : "")),
    html("td", { class: "number spent" }, member.role === "entry" ? "" : count(member.spent)),
    creditLeft(member));
}

/**
 * @param {Invite} invite
 * @param {string} now
 */
function inviteRow(invite, now) {
  const expired = invite.state === "expired";
  const end = invite.expires ? `${expired ? "" : ", expires"} ${when(invite.expires, now)}` : "";
  const use = [invite.users ? `used by ${plural(invite.users, "key")}` : "", invite.allowance === undefined ? "" : `${plural(invite.allowance, "credit")} each`];
  return html("tr", {}, who(invite, invite.id),
    html("td", {}, html("span", { class: expired ? "warn" : "" }, invite.state + end), note(use.filter(Boolean).join(", "))),
    creditLeft(invite));
}

/** @param {Members} all */
export function showMembers({ stages, members, invites, omitted, traffic, now }) {
  find("#members").hidden = find("#traffic").hidden = false;
  fill(find("#help"), stages.filter((stage) => stage.help || stage.weakest).map(({ name, ready, holders, help, weakest }) =>
    html("li", {}, html("strong", { class: !ready ? "bad" : help ? "warn" : "" }, name), html("span", { class: "quiet" }, ` ${ready} of ${holders} ready. `),
      ...(help ? [weakest ? "Needs help most: " : "Needs help: ", ...prose(help), "."] : ["Another holder would do most here."]))));
  fill(find("#member-rows"), members.map((member) => memberRow(member, now)));
  find("#invites").hidden = invites.length === 0;
  fill(find("#invite-rows"), invites.map((invite) => inviteRow(invite, now)));
  say("#members-note", omitted ? `And ${plural(omitted, "other row")}, which peernode members lists.` : "");
  showTraffic(traffic ?? [], now);
}
