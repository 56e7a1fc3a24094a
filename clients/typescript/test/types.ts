// Compiled against the built package, and never run. Each expected error must be one.
import { Client, task, Worker } from "wakeq";
import { QueueServiceClient } from "wakeq/proto";
import { TestServer } from "wakeq/testing";

const add = task<{ a: number; b: number }, number>("add");
const ping = task("ping");
const name = task("name", { parse: String });
const client = new Client();

(await (await client.enqueue(add, { a: 1, b: 2 })).result()) satisfies number;
await client.enqueue(ping);
await client.enqueue("untyped", { any: "thing" }, { delay: 5 });
// @ts-expect-error A field is missing.
await client.enqueue(add, { a: 1 });
// @ts-expect-error The arguments are missing.
await client.enqueue(add);

const [sum] = await client.enqueueMany([add.job({ a: 1, b: 2 }), ping.job()]);
(await sum.result()) satisfies number;
(await client.rpc.admin.getStats()).total?.ready satisfies bigint | undefined;
await client.queue("mail").update({ maxWaiting: 5, rate: { limit: 1, period: 1000 } });

new Worker()
  .handle(add, ({ args }) => args.a + args.b)
  .handle(name, async (job) => (await job.spawn(add, { a: job.args.length, b: 1 })).id)
  .handleBatch(add, { size: 2 }, (jobs) => jobs.map(({ args }) => args.a || new Error("zero")))
  .handleBatch(ping, { size: 2 }, () => {})
  // @ts-expect-error The result has the wrong type.
  .handle(add, () => "three")
  // @ts-expect-error The results are missing.
  .handleBatch(add, { size: 2 }, () => {});

QueueServiceClient.serviceName satisfies string;
await using server = await TestServer.start();
server.client satisfies Client;
