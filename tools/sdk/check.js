// Uses a gateway through the Vercel AI SDK, as set by OPENAI_BASE_URL and OPENAI_API_KEY. Every check holds for any model.
// With the argument "thinking", it checks a model whose template opens a thought.
import assert from "node:assert/strict";
import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const anthropic = createAnthropic({ baseURL: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY });
const cat = z.object({ lives: z.literal([1, 9]), tame: z.boolean() });
const prompt = "Invent a pet.";

/** @param {{ error: unknown }} event */
function onError({ error }) {
  console.error(error);
  process.exitCode = 1;
}

/** @param {import("ai").LanguageModel} model */
async function checkChat(model) {
  const brief = { model, temperature: 0, maxOutputTokens: 6 };
  const first = await generateText({ ...brief, prompt });
  assert.equal(await streamText({ ...brief, prompt, onError }).text, first.text);
  assert.equal(first.finishReason, "length");

  // By default the SDK sends only the id of an earlier answer from /v1/responses.
  /** @param {import("ai").ModelMessage[]} earlier */
  const next = (earlier) => generateText({ ...brief, messages: [{ role: "user", content: prompt }, ...earlier, { role: "user", content: "Why?" }] });
  const [named, sent] = [await next(first.response.messages), await next([{ role: "assistant", content: first.text }])];
  assert.equal(named.usage.inputTokens, sent.usage.inputTokens);

  const { output } = await generateText({ model, prompt, maxOutputTokens: 200, output: Output.object({ schema: cat }) });
  cat.parse(output);

  const agent = streamText({
    model,
    prompt,
    onError,
    maxOutputTokens: 200,
    tools: { save: tool({ inputSchema: cat, execute: () => "Saved." }) },
    toolChoice: { type: "tool", toolName: "save" },
    stopWhen: stepCountIs(2),
  });
  assert.deepEqual((await agent.steps).map((step) => step.toolResults[0]?.output), ["Saved.", "Saved."]);
}

/** @param {import("ai").LanguageModel} model */
async function checkReasoning(model) {
  const providerOptions = { anthropic: { thinking: { type: "adaptive" } } };
  const brief = { model, maxOutputTokens: 9, providerOptions };
  const first = streamText({ ...brief, prompt, onError });
  assert.ok(await first.reasoningText);
  assert.equal(await first.text, "");
  const { messages } = await first.response;
  const second = await generateText({ ...brief, messages: [{ role: "user", content: prompt }, ...messages, { role: "user", content: "Why?" }] });
  assert.ok(second.reasoningText);
}

for (const model of [openai("any"), anthropic("any")]) {
  await (process.argv[2] === "thinking" ? checkReasoning : checkChat)(model);
}
