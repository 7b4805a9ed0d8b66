// The plot of the tokens for which an entry has charged its clients.

/** @import { Minute } from "./types.js" */
import { fill, find, html, say, setAttributes } from "./dom.js";
import { plural } from "./format.js";

const bars = 60;
const minute = 60_000;
const clock = new Intl.DateTimeFormat("en", { timeStyle: "short", hourCycle: "h23" });
// The shortest that shows all the traffic is used.
const hour = { minutes: 1, span: "hour", step: "a minute" };
const day = { minutes: 24, span: "day", step: "24 minutes" };
const scales = [hour, { minutes: 6, span: "six hours", step: "6 minutes" }, day];

/**
 * @param {Minute[]} traffic
 * @param {string} now
 */
export function showTraffic(traffic, now) {
  const end = (Math.floor(Date.parse(now) / minute) + 1) * minute;
  const recent = traffic.map(({ start, tokens }) => ({ age: (end - Date.parse(start)) / minute, tokens })).filter(({ age }) => age > 0 && age <= bars * day.minutes);
  const { minutes, span, step } = scales.find((scale) => recent.every(({ age }) => age <= bars * scale.minutes)) ?? day;
  const sums = Array.from({ length: bars }, (_, i) => recent.reduce((sum, { age, tokens }) => sum + (Math.ceil(age / minutes) === bars - i ? tokens : 0), 0));
  const most = Math.max(...sums);
  const startOf = (/** @type {number} */ i) => clock.format(end - (bars - i) * minutes * minute);
  fill(find("#plot"), sums.map((tokens, i) => {
    const bar = html("span", { title: `${startOf(i)}: ${plural(tokens, "token")}`, class: tokens ? "used" : "" });
    bar.style.setProperty("--share", String(tokens / Math.max(most, 1)));
    return bar;
  }));
  const total = sums.reduce((a, b) => a + b);
  const summary = total ? `${plural(total, "token")} in the last ${span}, and at most ${plural(most, "token")} in ${step}.` : "No client has asked anything in the last day.";
  setAttributes(find("#plot"), { "aria-label": summary });
  say("#traffic-summary", summary);
  fill(find("#plot-times"), [startOf(0), startOf(bars / 2), "now"].map((text) => html("span", {}, text)));
}
