// Starts peernodes and a browser, for the tests and the screenshot.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chromium } from "playwright-core";

// Only a failure waits this long.
export const patience = 120_000;

/**
 * Runs a peernode command with --http on a free port, until stop is called.
 * @param {...string} args
 */
export async function startPeernode(...args) {
  const child = spawn("peernode", [...args, "--http", "127.0.0.1:0"], { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let output = "";
  /** @type {string} */
  const url = await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (data) => {
        const found = /(http:\/\/127\.0\.0\.1:\d+)\D/.exec((output += data));
        if (found?.[1]) resolve(found[1]);
      });
    }
    exited.then(() => reject(new Error(`peernode ${args[0]} ended:\n${output}`)), reject);
  });
  const stop = async () => {
    child.kill("SIGINT");
    const [status] = await exited;
    return { status, output };
  };
  return { url, stop };
}

export function startBrowser() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"], timeout: patience });
}
