// Usage: node vercel_tool_loop.mjs FOLDER BASE_URL KEY, where FOLDER holds node_modules.
import { createRequire } from "node:module";

const [folder, baseURL, apiKey] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const asked = {
  model: createOpenAICompatible({ name: "relay", baseURL, apiKey, includeUsage: true })("main"),
  prompt: "What are 2 + 3 and 10 + 20?",
  tools: {
    add: tool({
      description: "Add two numbers.",
      inputSchema: z.object({ a: z.number(), b: z.number() }),
      execute: async ({ a, b }) => a + b,
    }),
  },
  stopWhen: stepCountIs(3),
};

for (const result of [await generateText(asked), streamText(asked)]) {
  const { totalTokens } = await result.totalUsage;
  console.log(JSON.stringify([await result.text, await result.finishReason, totalTokens]));
}
