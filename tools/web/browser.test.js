// The tests share one demo and run in order. Its model is random, with a context so long that an answer lasts until it is stopped.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import axe from "axe-core";
import { patience, startBrowser, startPeernode } from "./harness.js";

const hostile = "<img src=x onerror=alert(1)>";
const key = "sesame";
const endless = "60000";
const longestName = "w".repeat(64);
const loopback = ["--listen", "/ip4/127.0.0.1/tcp/0"];
const scratch = mkdtempSync(join(tmpdir(), "gimbal-web-"));
const running = [];
// Script errors, dialogs, breaches of the content policy, and requests to any other server.
const mishaps = [];
let browser, demo, page, phone;

async function start(...args) {
  running.push(await startPeernode(...args));
  return running.at(-1);
}

async function newPage(options) {
  const opened = await browser.newPage({ reducedMotion: "reduce", ...options });
  opened.setDefaultTimeout(patience);
  opened.on("pageerror", (error) => mishaps.push(error.stack));
  opened.on("dialog", (dialog) => mishaps.push(`dialog: ${dialog.message()}`));
  opened.on("console", (message) => /Content Security|Trusted/.test(message.text()) && mishaps.push(message.text()));
  opened.on("request", (request) => running.some(({ url }) => request.url().startsWith(`${url}/`)) || mishaps.push(`request: ${request.url()}`));
  return opened;
}

async function visit(on, url) {
  await on.goto(url);
  await on.locator("body[data-mode]").waitFor();
}

async function until(what, holds) {
  for (const deadline = Date.now() + patience; !(await holds()); await sleep(100)) assert.ok(Date.now() < deadline, `timed out until ${what}`);
}

const published = (name) => join(scratch, "demo", readdirSync(join(scratch, "demo"))[0], name);
const peernode = (...args) => execFileSync("peernode", args, { encoding: "utf8", stdio: "pipe", timeout: patience }).trim();
const invite = (...args) => peernode("invite", "--dir", published("publisher"), ...args);
const ring = async () => (await (await fetch(`${demo.url}/ui/v1/state`)).json()).ring;
const everyPeerServes = () => until("every peer serves", async () => (await ring()).peers.every((peer) => peer.state === "serving"));
const button = (name, on = page) => on.getByRole("button", { name, exact: true });
const shows = (selector, hasText, on = page) => on.locator(selector, { hasText }).first().waitFor();
const answer = (on = page) => on.locator(".answer").last();
const answerText = () => answer().locator(".markdown").textContent();

async function ask(question, maxTokens, on = page) {
  await button("New chat", on).click();
  await on.locator("#settings").evaluate((details) => (details.open = true));
  await on.getByLabel("Temperature").fill("0");
  await on.getByLabel("Most tokens").fill(maxTokens);
  await on.getByLabel("Message", { exact: true }).fill(question);
  await button("Send", on).click();
}

async function answerGrows() {
  const { length } = await answerText();
  await until("the answer grows", async () => (await answerText()).length > length + 5);
}

async function assertAccessible(on) {
  await on.evaluate(axe.source);
  const { violations } = await on.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
  assert.deepEqual(violations.map(({ help, nodes }) => `${help}: ${nodes.map((node) => node.target).join(", ")}`), []);
}

before(async () => {
  const model = join(scratch, hostile);
  execFileSync("tinymodel", [model]);
  const config = join(model, "config.json");
  writeFileSync(config, JSON.stringify({ ...JSON.parse(readFileSync(config)), max_position_embeddings: 65536 }));
  browser = await startBrowser();
  demo = await start("demo", "--dir", join(scratch, "demo"), "--model", model, "--quant", "f32", "--rotate", "20s");
  await until("every link is usable", async () => (await ring()).links.filter((link) => link.usable).length === 12);
  page = await newPage({ viewport: { width: 1200, height: 800 } });
  phone = await newPage({ viewport: { width: 360, height: 700 }, isMobile: true, colorScheme: "dark", httpCredentials: { username: "", password: key } });
  await visit(page, demo.url);
});

afterEach(() => assert.deepEqual(mishaps.splice(0), []));

after(async () => {
  await browser?.close();
  await Promise.all(running.map(({ stop }) => stop()));
  rmSync(scratch, { recursive: true });
});

test("the ring is drawn, and a rotation appears", async () => {
  await shows("#status", "The ring is whole");
  assert.deepEqual(await page.locator(".node .label").allTextContents(), ["0a", "0b", "1a", "1b", "2a", "2b"]);
  const epochs = () => page.locator(".dial").evaluateAll((dials) => dials.map((dial) => dial.dataset.epoch));
  const first = await epochs();
  assert.equal(new Set(first).size, 12);
  await button("Rotate now").click();
  await until("every dial has turned", async () => (await epochs()).every((epoch) => !first.includes(epoch)));
  await shows("#activity .rotation", /\d[ab] → \d[ab] rotated to [0-9a-f]{6}/);
  assert.ok(Number(await page.locator("#hub-figure").textContent()) >= 12);
});

test("an answer ends with its route, and the holders are credited", async () => {
  await ask("Hello", "40");
  await shows(".answer .note", /^40 tokens, the limit .* 0[ab] → 1[ab] → 2[ab] → 0[ab]/);
  await shows("#contribution-rows tr", /stage-1/);
  await shows("#contribution-rows tr", /stage-0.*self-reported/);
  await page.getByLabel("Message", { exact: true }).fill("And then?");
  const [request] = await Promise.all([page.waitForRequest("**/v1/chat/completions"), button("Send").click()]);
  assert.deepEqual(request.postDataJSON().messages.map(({ role }) => role), ["user", "assistant", "user"]);
  await answer().locator(".note").waitFor();
});

test("an answer streams, goes on when a peer of its route stops, and ends at Stop", async () => {
  await ask("Go on for ever", endless);
  await answerGrows();
  await shows("#route", /^Route /);
  await until("the answer has three letters", async () => ((await answerText()).match(/[a-z]/gi) ?? []).length >= 3);
  const begun = (await answerText()).match(/[a-z]/gi).slice(0, 3);
  await button("Stop a peer").click();
  const stopped = await page.locator(".node.stopped .label").textContent();
  await shows("#activity", `Peer ${stopped} stopped`);
  await shows("#route", new RegExp(`^Route (?!.*${stopped})`));
  await answerGrows();
  assert.deepEqual((await answerText()).match(/[a-z]/gi).slice(0, 3), begun);

  await button("Stop").click();
  await shows(".answer .note", "Stopped");
  await until("the entries have no sessions", async () => (await ring()).peers.every((peer) => peer.stage > 0 || peer.sessions === 0));
  await page.locator(".node.stopped").click();
  await shows("#activity", `Peer ${stopped} started`);
  await everyPeerServes();
});

test("a double click counts as one, and a space does not stop an answer", async () => {
  await button("New chat").click();
  await page.locator("#suggestions button").first().click();
  await answerGrows();
  await page.keyboard.type(" more");
  await answerGrows();
  await button("Stop").click();
  await shows(".answer .note", "Stopped");
  await button("Send").dblclick({ delay: 100 });
  await page.keyboard.press("Space");
  await answerGrows();
  await button("Stop a peer").click({ clickCount: 2, delay: 500 });
  await answerGrows();
  assert.equal((await ring()).peers.filter((peer) => peer.state === "stopped").length, 1);
  await button("Stop").click();
  await button("Start all").click();
  await everyPeerServes();
});

test("a broken ring says what is missing, loses no prompt, and mends", async () => {
  await button("Stop stage-2").click();
  await button("Stop stage-2-2").click();
  await shows("#gap", /No peer is serving stage 2 \(layers? \d/);
  await shows("#status", "The ring is broken");
  await shows(".stage.missing", "Stage 2");
  await button("Steal the shards").click();
  await shows("#theft-problem", "The ring is broken");
  await ask("Anyone there?", "8");
  await shows(".answer .problem", /^No peer is serving stage 2 .* Press Start all/);
  assert.equal(await page.getByLabel("Message", { exact: true }).inputValue(), "Anyone there?");

  await button("Stop stage-1").click();
  await button("Stop stage-1-2").click();
  await shows("#gap", /serving stage 1 .* or stage 2 /);

  await button("Start all the stopped peers").click();
  await shows("#status", "The ring is whole");
  assert.equal(await page.locator(".problem:visible").count(), 0);
  await button("Send").click();
  await shows(".answer .note", "8 tokens");
});

test("copies from different epochs give another answer than the ring's, and copies from one give the same", async () => {
  await button("Steal the shards").click();
  await page.locator("#steal:not([aria-disabled])").waitFor();
  assert.equal(await page.locator("#theft-problem").textContent(), "");
  const [fromRing, apart, together] = await page.locator(".loot:visible").allTextContents();
  assert.equal(fromRing.length, 32);
  assert.equal(together, fromRing);
  assert.ok(apart && apart !== fromRing, apart);
  assert.equal(await page.locator('[data-model="apart"] li', { hasText: "≠" }).count(), 3);
  assert.equal(await page.locator('[data-model="together"] li', { hasText: " = " }).count(), 3);
  await shows('[data-model="apart"] .verdict', "This thief failed");
  await shows("#theft-spoken", "only “Neighbours copied in one epoch” got a working model");
});

test("a theft that loses a peer takes another route or ends, and can be cancelled", async () => {
  // The wait for a rotation is shorter than the pause between Playwright's polls, so the page itself acts on it.
  const stealThen = async ({ stop, cancel }) => {
    await page.evaluate(([stop, cancel]) => {
      const outcomes = document.querySelector("#outcomes");
      new MutationObserver((_, observer) => {
        if (!outcomes.textContent.includes("Waiting for a rotation")) return;
        observer.disconnect();
        if (stop) void fetch(`ui/v1/demo/peers/${stop}/stop`, { method: "POST" });
        if (cancel) document.querySelector("#cancel-theft").click();
      }).observe(outcomes, { childList: true, subtree: true, characterData: true });
    }, [stop, cancel]);
    await button("Steal the shards").click();
    await page.locator("#steal:not([aria-disabled])").waitFor({ timeout: patience / 2 });
  };
  await stealThen({ cancel: true });
  await shows("#theft-spoken", "Cancelled");
  await stealThen({ stop: "stage-1" });
  await shows('[data-model="together"] .verdict', "This thief succeeded");
  await shows(".node.stopped .label", "1a");
  await stealThen({ stop: "stage-1-2" });
  await shows("#theft-problem", "The ring is broken");
  await shows("#status", "The ring is broken");
  await button("Start all").click();
  await page.locator("#theft-problem").waitFor({ state: "hidden" });
  await everyPeerServes();
});

test("a tuned version appears and answers, and a removed one is not replaced in silence", async () => {
  const chooser = page.getByLabel("Model", { exact: true });
  const reply = async () => {
    await ask("Ho", "6");
    await shows(".answer .note", "6 tokens");
    return answerText();
  };
  assert.ok(await chooser.isHidden());
  const fromBase = await reply();

  const [tuner, data] = [["--dir", join(scratch, "tuner")], join(scratch, "data.jsonl")];
  writeFileSync(data, `${JSON.stringify({ messages: [{ role: "user", content: "Ho" }, { role: "assistant", content: "yo-ho-ho" }] })}\n`.repeat(2));
  const tune = (name, ...flags) => peernode("tune", ...tuner, "--data", data, "--name", name, "--batch", "1", "--rate", "0.02", ...flags);
  tune("pirate", "--steps", "30", "--join", invite("--tune", "--operator", "ada"));
  tune(longestName, "--steps", "1");
  const comeBack = () => page.evaluate(() => dispatchEvent(new Event("focus")));
  await comeBack();
  await chooser.selectOption("pirate");
  assert.equal(await reply(), "yo-ho-");
  await shows(".answer .note", /^pirate/);

  peernode("models", ...tuner, "--remove", "pirate");
  await Promise.all([page.waitForResponse(async (response) => response.url().endsWith("/v1/models") && !(await response.text()).includes("pirate")), comeBack()]);
  await ask("Ho", "6");
  await shows(".answer .problem", /"pirate".*removed/);
  await chooser.selectOption({ label: hostile });
  assert.equal(await reply(), fromBase);
});

// No model can be made to write a given text, so the stream is stood in for.
async function withStream(events, check) {
  const body = events.map((event) => `data: ${event === "[DONE]" ? event : JSON.stringify(event)}\n\n`).join("");
  await page.route("**/v1/chat/completions", (route) => route.fulfill({ contentType: "text/event-stream", body }), { times: 1 });
  await ask(hostile, "8");
  await check();
}

const chunk = (content) => ({ choices: [{ delta: { content } }] });

test("hostile Markdown stays text", async () => {
  const lines = [
    `# Title\n**bold** ${hostile} <script>alert(1)</script>\n`,
    "[script](javascript:alert(1)) [data](data:text/html,x) [here](/ui/v1/state) ![image](http://127.0.0.1/x.png)\n",
    '[quote](http://127.0.0.1/"onmouseover="alert(1))\n```html\n</code></pre><iframe src=x>\n```\n',
  ];
  await withStream([...lines.map(chunk), "[DONE]"], () => answer().locator(".note").waitFor());
  const elements = await answer().locator(".markdown *").evaluateAll((all) => all.map((e) => `${e.localName} ${e.getAttribute("href") ?? ""}`.trim()));
  assert.deepEqual(elements, ["h3", "p", "strong", "br", "a http://127.0.0.1/x.png", "br", "a http://127.0.0.1/%22onmouseover=%22alert(1)", "pre", "code"]);
  assert.ok((await answerText()).includes(`${hostile} <script>alert(1)</script>`));
  assert.equal(await page.locator(".question").textContent(), `You: ${hostile}`);

  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>")), /TrustedHTML/);
  await until("the browser reports the refusal", () => mishaps.splice(0).length);
});

test("a stream that fails or breaks off keeps its text, and says so", async () => {
  await withStream([chunk("So far"), { error: { message: hostile } }], () => shows(".answer .problem", hostile));
  assert.equal(await answerText(), "So far");
  await withStream([{ choices: [{ delta: { reasoning_content: hostile } }] }, { error: { message: "run `peernode doctor`" } }], () => shows(".problem code", /^peernode doctor$/));
  assert.equal(await page.locator(".thought p").textContent(), hostile);
  await withStream([chunk("So far")], () => shows(".answer .problem", "in mid-answer"));
});

test("the keyboard reaches everything", async () => {
  const focused = () => page.evaluate(() => document.activeElement.getAttribute("aria-label") ?? document.activeElement.textContent);
  const tabTo = async (name) => {
    for (let presses = 0; (await focused()) !== name; presses++) {
      assert.ok(presses < 40, `Tab does not reach ${name}`);
      await page.keyboard.press("Tab");
    }
  };
  await page.getByLabel("Most tokens").fill(endless);
  await button("New chat").press("Shift+Tab");
  assert.equal(await focused(), "Model");
  await button("New chat").press("Enter");
  assert.equal(await focused(), "Message");
  for (const key of ["ControlOrMeta+a", "a", "Shift+Enter", "b", "Enter"]) await page.keyboard.press(key);
  assert.equal(await page.locator(".question").textContent(), "You: a\nb");
  await answerGrows();
  await page.keyboard.press("Escape");
  await shows("#spoken", /Stopped$/);

  for (const name of ["Rotate now", "Stop a peer", "Steal the shards", "Stop stage-1"]) await tabTo(name);
  await page.keyboard.press("Space");
  await until("the same button offers to start the peer", async () => (await focused()) === "Start stage-1");
  await assertAccessible(page);
  await page.keyboard.press("Enter");
  await button("Stop stage-1").waitFor();
});

test("an operator sees their peer, and a hostile name stays text", async () => {
  const holder = await start("serve", "--dir", join(scratch, "holder"), ...loopback, "--join", invite("--stage", "1", "--operator", hostile));
  await shows("#peer-rows", hostile);
  await shows("#model", hostile);
  await shows("#activity", hostile);
  await visit(phone, holder.url);
  await shows("#status", /^Serving$/, phone);
  await shows("#facts", `Operator${hostile}`, phone);
  await shows("#link-rows", /from \w{6}live/, phone);
  await shows("#balance", /^Earned [\d,]+ credits/, phone);
  for (const on of [page, phone]) assert.equal(await on.locator("img").count(), 1);
  assert.equal(await phone.locator("button:visible").count(), 0);
  assert.equal((await fetch(`${holder.url}/ui/v1/demo/rotate`, { method: "POST" })).status, 405);
  assert.equal((await fetch(`${holder.url}/ui/v1/members`)).status, 404);
  assert.equal((await fetch(`${holder.url}/healthz`)).status, 200);

  await page.close();
  await holder.stop();
  await shows("#offline", "does not answer", phone);
});

test("a phone in the dark needs no sideways scrolling", async () => {
  await visit(phone, demo.url);
  await phone.getByLabel("Model", { exact: true }).selectOption(longestName);
  await ask("x".repeat(200), "200", phone);
  await answer(phone).locator(".note").waitFor();
  const overflowing = await phone.locator("html, .card, .scroll, #conversation").evaluateAll((all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.id || e.parentElement?.id || e.localName));
  assert.deepEqual(overflowing, []);
  assert.equal(await phone.evaluate(() => innerWidth), 360);
  assert.equal(await phone.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(14, 16, 24)");
  await assertAccessible(phone);
});

test("the smallest phone shows the ring, the answer and the message box at once", async () => {
  await phone.setViewportSize({ width: 320, height: 568 });
  await phone.reload();
  await phone.locator("#suggestions button").first().click();
  await answer(phone).locator(".markdown p").first().waitFor();
  for (const part of ["#diagram", "#stop-one", "#conversation", "#prompt", "#send"]) {
    const { x, y, width, height } = await phone.locator(part).boundingBox();
    assert.ok(x >= 0 && y >= 0 && x + width <= 320 && y + height <= 568 && height >= (part === "#conversation" ? 120 : 30), `${part} is ${height} high at ${x}, ${y}`);
  }
  await phone.keyboard.press("Escape");
  await phone.setViewportSize({ width: 360, height: 700 });
});

test("peernode api shows the chat to whoever has its key", async () => {
  const api = await start("api", "--dir", join(scratch, "client"), "--join", invite("--client"), "--api-key", key);
  for (const path of ["/", "/ui/v1/state", "/ui/v1/ledger", "/metrics"]) assert.equal((await fetch(api.url + path)).status, 401);
  await visit(phone, api.url);
  await ask("Hello", "8", phone);
  await shows(".answer .note", "8 tokens", phone);
  await shows("#balance", /^Spent [1-9][\d,]* credits/, phone);
  assert.equal(await phone.locator("#ring:visible, #theft:visible").count(), 0);
  await api.stop();
});

test("the demo ends in order, and an entry left alone shows the gap", async () => {
  assert.match(await (await fetch(`${demo.url}/chat/completions`, { method: "POST" })).text(), /\/v1/);
  assert.match(await (await fetch(`${demo.url}/metrics`)).text(), /peer="stage-1-2"/);
  assert.ok((await fetch(`${demo.url}/ui/v1/demo/peers/stage-0-2/stop`, { method: "POST" })).ok);
  const { status, output } = await demo.stop();
  assert.equal(status, 0, output);
  assert.match(output, /CONTRIBUTOR/);

  const entry = await start("serve", "--dir", published("stage-0"), ...loopback);
  await visit(phone, entry.url);
  await shows("#gap", "no holder of stage 1", phone);
  await shows("#why", "Not serving", phone);
  await shows("#contribution-rows", "self-reported", phone);

  // The demo's peers have gone, and this entry has restarted.
  invite("--client", "--operator", "eve", "--credit", "600");
  await shows("#member-rows", /<img src=x onerror=alert\(1\)> \w{6}holder of stage 1last seen/, phone);
  await shows("#invite-rows", /eve \w{6}clientunused, expires in .*600100 tokens/, phone);
  await shows("#help", "Needs help most: no holder is ready", phone);
  await shows("#traffic-summary", /^[1-9][\d,]* tokens in the last hour/, phone);
  assert.ok(await phone.locator("#plot .used").count());
  assert.equal(await phone.locator("img").count(), 1);
  await assertAccessible(phone);
  assert.equal((await fetch(`${entry.url}/healthz`)).status, 503);
});

test("a blind demo shows its seats and refreshes, outlives a holder, and gives a thief of one seat nothing", async () => {
  const blind = await start("demo", "--dir", join(scratch, "blind"), "--model", join(scratch, hostile), "--blind", "all", "--quant", "f32");
  page = await newPage({ viewport: { width: 1200, height: 800 } });
  await visit(page, blind.url);
  assert.deepEqual(await page.locator(".holder").allTextContents(), ["0a", "0b", "a1a", "a1b", "a2a", "a2b", "a3a", "a3b"]);
  await shows("#chat-hint", "Only the entry sees");
  const epoch = await page.locator(".standing .epoch").textContent();
  await button("Refresh now").click();
  await shows("#activity .refresh", new RegExp(`Blind stage a refreshed to (?!${epoch})`));

  await ask("Go on for ever", endless);
  await answerGrows();
  await button("Stop a peer").click();
  await shows(".holder.stopped", /^a\d[ab]$/);
  await answerGrows();
  await button("Stop").click();
  await page.locator(".holder.stopped").click();
  await shows("#activity", /Peer a\d[ab] started/);

  await button("Steal the shards").click();
  await page.locator("#steal:not([aria-disabled])").waitFor();
  assert.equal(await page.locator("#theft-problem").textContent(), "");
  const [fromRing, ...stolen] = await page.locator(".loot:visible").allTextContents();
  assert.deepEqual(stolen.map((text) => text === fromRing), [false, false, true]);
  assert.equal(await page.locator(".spread").count(), 3);
  await assertAccessible(page);

  await button("Stop seat-a2").click();
  await button("Stop seat-a2-2").click();
  await shows("#gap", "No peer is serving seat a2 (layers 0–5)");
  await shows(".seat.missing", "Seat a2");
  await blind.stop();
});

test("a demo that trains from nothing draws its curve, shows a sample, and then answers", async () => {
  const data = join(scratch, "plays.txt");
  writeFileSync(data, `${hostile}\n`.repeat(300));
  const born = await start("demo", "--dir", join(scratch, "born"), "--untrained", "--data", data, "--tokens", "12k", "--replicas", "1");
  await page.close();
  page = await newPage({ viewport: { width: 1200, height: 800 } });
  await visit(page, born.url);
  await shows("#training-progress", /^Trained on [\d,]+ tokens .* held-out loss/);
  const heights = (await page.locator("#curve .loss").getAttribute("points")).split(" ").map((point) => Number(point.split(",")[1]));
  assert.ok(heights.length > 5 && heights.at(-1) > heights[0], String(heights));
  await shows("#samples li", /^Revision \d+, after/);
  await ask("<", "8");
  await shows(".answer .note", "8 tokens");
  await assertAccessible(page);
});
