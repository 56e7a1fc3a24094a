// Enqueues and never closes its client.
import { Client } from "wakeq";

const client = new Client({ server: process.argv[2] });
const job = await client.enqueue("left.open");
console.log((await job.get()).task);
