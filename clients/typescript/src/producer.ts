// Enqueueing, for both a client and a handler that spawns jobs.

import { randomUUIDv7 } from "node:crypto";

import type { CallOptions, Connection } from "./connection.js";
import {
  EnqueueBatchRequest,
  EnqueueBatchResponse,
  QueueServiceService,
} from "./gen/wakeq/v1/queue.js";
import { EnqueuedJob } from "./handle.js";
import { ProduceStream } from "./produce-stream.js";
import { type Spawner, toRequest, withOrigin } from "./request.js";
import type { Rpc } from "./rpc.js";
import type { JobOptions, NewJob } from "./task.js";
import { abortable } from "./waiting.js";

export interface BatchOptions extends CallOptions {
  /** A repeat with the same key within 10 minutes gets the first answer. Retries need none. */
  requestId?: string;
}

export interface EnqueueOptions extends JobOptions, BatchOptions {}

/** One handle for each job, each with its own task's result type. */
export type EnqueuedJobs<Jobs extends readonly NewJob[]> = {
  -readonly [K in keyof Jobs]: EnqueuedJob<Jobs[K] extends NewJob<infer R> ? R : unknown>;
};

export class Producer {
  readonly #stream: ProduceStream;
  readonly #unary = new Set<Promise<unknown>>();

  constructor(
    private readonly connection: Connection,
    private readonly rpc: Rpc,
  ) {
    this.#stream = new ProduceStream(connection);
  }

  async one<Result>(
    job: NewJob<Result> & { options?: EnqueueOptions },
    spawner?: Spawner,
  ): Promise<EnqueuedJob<Result>> {
    const signal = job.options?.signal;
    signal?.throwIfAborted();
    const request = withOrigin(toRequest(job), spawner);
    // A merged message has one request id, so a job with its own goes alone.
    const merged = request.requestId === "" ? this.#stream.add(request, signal) : undefined;
    const answer = merged ?? this.#track(this.rpc.queue.enqueue(request, { signal }));
    return new EnqueuedJob(this.rpc, await (signal ? abortable(answer, signal) : answer));
  }

  async many<Jobs extends readonly NewJob[]>(
    jobs: Jobs,
    { signal, requestId }: BatchOptions = {},
    spawner?: Spawner,
  ): Promise<EnqueuedJobs<Jobs>> {
    const isGraph = jobs.some((job) => job.options?.parents !== undefined);
    const earlier = isGraph ? new Map<NewJob, number>() : undefined;
    const requests = jobs.map((job, index) => {
      try {
        const request = withOrigin(toRequest(job, earlier), spawner);
        earlier?.set(job, index);
        return request;
      } catch (cause) {
        throw new TypeError(`jobs[${index}]: ${(cause as Error).message}`, { cause });
      }
    });
    if (requests.length === 0) return [] as EnqueuedJobs<Jobs>;
    const batch = EnqueueBatchRequest.encode({
      jobs: requests,
      requestId: requestId || randomUUIDv7(),
    });
    const { path } = QueueServiceService.enqueueBatch;
    const reply = await this.#track(this.connection.call(path, batch.finish(), { signal }));
    const { results } = EnqueueBatchResponse.decode(reply);
    return results.map((result) => new EnqueuedJob(this.rpc, result)) as EnqueuedJobs<Jobs>;
  }

  /** Resolves once every enqueue so far has its answer. */
  async drained(): Promise<void> {
    await Promise.allSettled([this.#stream.drained(), ...this.#unary]);
  }

  #track<T>(call: Promise<T>): Promise<T> {
    this.#unary.add(call);
    return call.finally(() => this.#unary.delete(call));
  }
}
