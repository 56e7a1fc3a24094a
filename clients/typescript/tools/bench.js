import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, task, Worker } from "wakeq";

const BATCH = 256;
const ARGS_BYTES = 128;

const [server, workload, count] = process.argv.slice(2);
const jobs = Number(count);
const noop = task("noop");
const padding = "x".repeat(ARGS_BYTES - JSON.stringify({ n: 1e8, pad: "" }).length);
/** Arguments of one size, whatever the index. */
const argsFor = (index) => ({ n: 1e8 + index, pad: padding });
const indexOf = (job) => job.args.n - 1e8;

const enqueueOne = (index) => client.enqueue(noop, argsFor(index));
const enqueueBatch = (first, size) =>
  client.enqueueMany(Array.from({ length: size }, (_, i) => noop.job(argsFor(first + i))));

/** Shares the jobs out among callers that each wait for one call before making the next. */
async function produce(callers, step, enqueue) {
  let next = 0;
  const caller = async () => {
    while (next < jobs) {
      const first = next;
      next += step;
      await enqueue(first, Math.min(step, jobs - first));
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
}

async function rateOf(run) {
  const began = performance.now();
  await run();
  return { rate: Math.round((jobs * 1000) / (performance.now() - began)) };
}

async function assertCount(state, expected) {
  const { total } = await client.rpc.admin.getStats();
  assert.equal(Number(total[state]), expected, `jobs that are ${state}`);
}

async function timeEnqueue(callers, step, enqueue) {
  const figures = await rateOf(() => produce(callers, step, enqueue));
  await assertCount("ready", jobs);
  return figures;
}

/** From letting connected workers start until the last finish has been acknowledged. */
async function timeDrain(workerCount, concurrency) {
  await produce(2, BATCH, enqueueBatch);
  const runs = new Uint32Array(jobs);
  const stop = new AbortController();
  let left = jobs;
  const handler = (job) => {
    runs[indexOf(job)]++;
    if (--left === 0) stop.abort();
  };
  const workers = Array.from({ length: workerCount }, () =>
    new Worker({ server, concurrency }).handle(noop, handler),
  );
  for (const worker of workers) worker.pause();
  const running = Promise.all(workers.map((worker) => worker.run(stop)));
  await Promise.all(workers.map((worker) => worker.ready()));
  const figures = await rateOf(() => {
    for (const worker of workers) worker.resume();
    return running;
  });
  assert.equal(
    runs.findIndex((times) => times !== 1),
    -1,
    "a job that did not run once",
  );
  await assertCount("finished", jobs);
  return figures;
}

/** From calling enqueue until the handler starts, with the worker idle each time. */
async function timeLatency() {
  let started;
  let runs = 0;
  const worker = new Worker({ server }).handle(noop, () => {
    runs++;
    started(performance.now());
  });
  const running = worker.run();
  await worker.ready();
  const samples = [];
  for (let index = 0; index < jobs; index++) {
    const start = new Promise((resolve) => (started = resolve));
    const began = performance.now();
    await enqueueOne(index);
    samples.push((await start) - began);
    await sleep(2);
  }
  await worker.stop();
  await running;
  assert.equal(runs, jobs);
  await assertCount("finished", jobs);
  samples.sort((a, b) => a - b);
  const at = (share) => Number(samples[Math.floor(share * jobs)].toFixed(3));
  return { p50_ms: at(0.5), p99_ms: at(0.99) };
}

const workloads = {
  "enqueue-bulk": () => timeEnqueue(2, BATCH, enqueueBatch),
  "enqueue-many": () => timeEnqueue(64, 1, enqueueOne),
  "enqueue-one": () => timeEnqueue(1, 1, enqueueOne),
  "drain-wide": () => timeDrain(2, 256),
  drain: () => timeDrain(1, 64),
  latency: timeLatency,
};
if (!Object.hasOwn(workloads, workload) || !Number.isInteger(jobs) || jobs < 1) {
  console.error(`usage: bench ADDR ${Object.keys(workloads).join("|")} JOBS`);
  process.exit(2);
}
const client = new Client({ server });
await assertCount("ready", 0);
console.log(JSON.stringify({ workload, jobs, ...(await workloads[workload]()) }));
await client.close();
