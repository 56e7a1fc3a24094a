// A worker with a 2 s lease, for tests that block its event loop or send it signals.
import { setTimeout as sleep } from "node:timers/promises";

import { Worker } from "wakeq";

const [server, concurrency] = process.argv.slice(2);
await new Worker({ server, concurrency: Number(concurrency), lease: 2000 })
  .handle("spin", ({ id, args }) => {
    console.log(`start ${id}`);
    const end = performance.now() + args;
    while (performance.now() < end);
  })
  .handle("sleep", async ({ id, args, signal }) => {
    console.log(`start ${id}`);
    await sleep(args, undefined, { signal });
  })
  .run();
