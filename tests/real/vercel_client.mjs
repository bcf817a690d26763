// Usage: node vercel_client.mjs FOLDER VENDOR MODEL, where FOLDER holds node_modules.
import { createRequire } from "node:module";

const [folder, vendor, model] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const asked = {
  model: require(`@ai-sdk/${vendor}`)[vendor](model),
  prompt: "What is 2 + 3?",
  tools: {
    add: tool({
      description: "Add two numbers.",
      inputSchema: z.object({ a: z.number(), b: z.number() }),
      execute: async ({ a, b }) => a + b,
    }),
  },
  stopWhen: stepCountIs(3),
};

console.log(JSON.stringify([(await generateText(asked)).text, await streamText(asked).text]));
