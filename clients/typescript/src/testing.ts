// Runs a real server for a test.
import { type ChildProcess, spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { Client } from "./client.js";
import { Worker, type WorkerOptions } from "./worker/worker.js";

export interface TestServerOptions {
  /** The server's executable. Default: `WAKEQ_BIN`, or else `wakeq` on the path. */
  binary?: string;
  /** Default `:memory:`. */
  db?: string;
  /** Default: a free port on 127.0.0.1. */
  listen?: string;
  /** More arguments for `wakeq serve`. */
  args?: string[];
}

const children = new Set<ChildProcess>();
process.once("exit", () => children.forEach((child) => child.kill()));

export class TestServer implements AsyncDisposable {
  readonly #workers: Worker[] = [];
  /** A client of this server. Like `worker`, it ignores the `WAKEQ_TLS_` variables. */
  readonly client: Client;

  private constructor(
    /** `host:port`. */
    readonly address: string,
    readonly process: ChildProcess,
    private readonly exited: Promise<unknown>,
  ) {
    this.client = new Client({ server: address, tls: false });
  }

  /** Resolves once the server is listening. */
  static async start(options: TestServerOptions = {}): Promise<TestServer> {
    const { db = ":memory:", listen = "127.0.0.1:0", args = [] } = options;
    const binary = options.binary ?? (process.env.WAKEQ_BIN || "wakeq");
    // The developer's own settings, such as tokens or a log level, must not reach the test's server.
    const env = Object.entries(process.env).filter(([name]) => !name.startsWith("WAKEQ_"));
    const child = spawn(binary, ["serve", "--db", db, "--listen", listen, ...args], {
      env: Object.fromEntries(env),
      stdio: ["ignore", "ignore", "pipe"],
    });
    children.add(child);
    const exited = new Promise((resolve) => child.once("close", resolve));
    void exited.then(() => children.delete(child));
    const address = await new Promise<string>((resolve, reject) => {
      let log = "";
      const lines = createInterface(child.stderr).on("line", (line) => {
        log += `\n${line}`;
        const bound = /listening on (\S+:\d+)/.exec(line)?.[1];
        if (bound === undefined) return;
        lines.removeAllListeners("line");
        resolve(bound);
      });
      child.once("error", (cause) => {
        reject(new Error(`cannot run ${binary}; install wakeq or set WAKEQ_BIN`, { cause }));
      });
      void exited.then(() => reject(new Error(`${binary} exited before it listened:${log}`)));
    });
    return new TestServer(address, child, exited);
  }

  /** A worker for this server, which `stop` stops. Give it handlers and call `run`. */
  worker(options: WorkerOptions = {}): Worker {
    const defaults = { server: this.address, tls: false as const, signals: [], drainTimeout: 0 };
    const worker = new Worker({ ...defaults, ...options });
    this.#workers.push(worker);
    return worker;
  }

  /** Stops the workers, the client and the server. */
  async stop(): Promise<void> {
    await Promise.all(this.#workers.map((worker) => worker.stop()));
    await this.client.close();
    this.process.kill();
    await this.exited;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}
