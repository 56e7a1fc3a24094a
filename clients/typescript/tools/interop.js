import assert from "node:assert/strict";

import { Client, Worker } from "wakeq";

import { everyByte, vectors } from "./shared.js";

const [role, server, queue] = process.argv.slice(2);
const echo = (job) => job.args;

if (role === "work" && queue) {
  await new Worker({ server, queues: [queue] })
    .handle("echo", echo)
    .handle("echo.bytes", echo)
    .run();
} else if (role === "enqueue" && queue) {
  const client = new Client({ server });
  const signal = AbortSignal.timeout(120_000);
  const cases = [...vectors.map(({ value }) => ["echo", value]), ["echo.bytes", everyByte]];
  for (const [task, value] of cases) {
    const job = await client.enqueue(task, value, { queue, maxAttempts: 1 });
    assert.deepEqual(await job.result({ signal }), value);
  }
  await client.close();
} else {
  console.error("usage: interop work|enqueue ADDR QUEUE");
  process.exitCode = 2;
}
