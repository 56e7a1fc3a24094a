// The entry point of the thread that keeps the Work stream, out of reach of blocking handlers.
import { parentPort, workerData } from "node:worker_threads";

import type { SessionSettings, ToSession } from "./messages.js";
import { Session } from "./session.js";

const port = parentPort!;
const session = new Session(workerData as SessionSettings, (message) => port.postMessage(message));
port.on("message", (message: ToSession) => session.receive(message));
