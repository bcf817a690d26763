// Gives each test a cassette of its own. RELAY_MODE=record or auto records; by default it replays.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import path from "node:path";
import { createInterface } from "node:readline";
import { afterAll, afterEach, beforeEach } from "vitest";

const mode = process.env.RELAY_MODE ?? "replay";
const relay = spawn("relay", ["serve", "--pass-through", "--control"], {
  stdio: ["pipe", "pipe", "inherit"],
});
const [greeting] = await once(createInterface(relay.stdout), "line");
const { url, token, variables } = JSON.parse(greeting);

async function control(method, route, body) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`${url}/relay/v1/${route}`, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (answer.error) throw new Error(`relay: ${answer.error}`);
  return answer;
}

// Node's hook leads `fetch` and `http` to relay, whatever address they are given.
createRequire(import.meta.url)((await control("GET", "hooks")).node);
const before = { ...process.env };
Object.assign(process.env, variables);

let cassette;

beforeEach(async ({ task }) => {
  const { dir, name } = path.parse(task.file.filepath);
  const test = [task.suite?.name, task.name].filter(Boolean).join(" ");
  const file = path.join(dir, "cassettes", name, `${encodeURIComponent(test).replaceAll("%20", "-")}.jsonl`);
  const wording = { recordMissing: "RELAY_MODE=auto records it." };
  cassette = await control("POST", "cassettes", { path: file, mode, wording });
  for (const [variable, key] of Object.entries(cassette.keys)) process.env[variable] ||= key;
});

afterEach(async () => {
  const { problems } = await control("DELETE", `cassettes/${cassette.id}`);
  if (problems.length) throw new Error(`relay: ${problems[0]}`);
});

afterAll(() => {
  relay.stdin.end();
  process.env = before;
});
