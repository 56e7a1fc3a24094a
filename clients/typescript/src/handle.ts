// A stored job, as its producer or an operator sees it.
import type { CallOptions } from "./connection.js";
import { type Job as JobMessage, JobState } from "./gen/wakeq/v1/job.js";
import type { LogLine } from "./gen/wakeq/v1/queue.js";
import { decodePayload } from "./payload.js";
import { paginate, type Rpc } from "./rpc.js";

/** A job's id, anything that has the id, or the `ref` that the job was enqueued with. */
export type JobKey = bigint | number | string | { id: bigint } | { ref: string };

type Selector = { id: bigint; ref?: undefined } | { id?: undefined; ref: string };

/** A stored job, with its arguments and result decoded. */
export interface JobInfo<Result = unknown> extends Omit<
  JobMessage,
  "args" | "argsBytes" | "result" | "resultBytes"
> {
  args: unknown;
  result: Result | undefined;
}

export interface RetryOptions extends CallOptions {
  /** Move it to this queue. */
  queue?: string;
  priority?: number;
  /** Run it this many milliseconds from now. */
  delay?: number;
  /** Retry a running or finished job too. */
  force?: boolean;
}

/** A job whose result was awaited has failed, expired or been cancelled. */
export class JobError extends Error {
  override readonly name = "JobError";

  constructor(readonly job: JobInfo) {
    const ending = job.state.replace("JOB_STATE_", "").toLowerCase();
    super(`job ${job.id} (${job.task}) ended as ${ending}${job.lastError && `: ${job.lastError}`}`);
  }
}

export function selectJob(key: JobKey | JobHandle): Selector {
  if (key instanceof JobHandle) return key.selector;
  if (typeof key === "object") return "id" in key ? { id: key.id } : { ref: key.ref };
  const exact = typeof key === "number" ? Number.isSafeInteger(key) : /^\d+$/.test(String(key));
  if (!exact) throw new TypeError(`${key} is not a job id; to name a job by its ref, pass { ref }`);
  return { id: BigInt(key) };
}

export function toJobInfo<Result>(job: JobMessage): JobInfo<Result> {
  const { args, argsBytes, result, resultBytes, ...facts } = job;
  return {
    ...facts,
    args: decodePayload(args, argsBytes),
    result: decodePayload(result, resultBytes) as Result | undefined,
  };
}

/** Calls about one job. Making a handle sends nothing. */
export class JobHandle<Result = unknown> {
  readonly #rpc: Rpc;
  readonly #selector: Selector;

  /** @internal */
  constructor(rpc: Rpc, selector: Selector) {
    this.#rpc = rpc;
    this.#selector = selector;
  }

  /** @internal */
  get selector(): Selector {
    return this.#selector;
  }

  async get(options?: CallOptions): Promise<JobInfo<Result>> {
    return toJobInfo((await this.#rpc.queue.getJob(this.#selector, options)).job!);
  }

  /** Resolves when the job has ended, in whatever way. */
  async wait(options?: CallOptions): Promise<JobInfo<Result>> {
    return toJobInfo((await this.#rpc.queue.waitJob(this.#selector, options)).job!);
  }

  /** Waits for the handler's result. Rejects with `JobError` if the job ends without one. */
  async result(options?: CallOptions): Promise<Result> {
    const job = await this.wait(options);
    if (job.state !== JobState.FINISHED) throw new JobError(job);
    return job.result as Result;
  }

  /** Resolves to the new state: cancelled, or active while its handler is being told. */
  async cancel(options?: CallOptions): Promise<JobState> {
    return (await this.#rpc.queue.cancelJob(this.#selector, options)).state;
  }

  /** Grants a fresh set of attempts. */
  async retry(options?: RetryOptions): Promise<void> {
    await this.#rpc.queue.retryJob({ ...options, ...this.#selector }, options);
  }

  async remove(options?: CallOptions): Promise<void> {
    await this.#rpc.queue.removeJob(this.#selector, options);
  }

  /** Merges into the job's notes, where `null` deletes a key. Resolves to all of them. */
  async note(changes: NoteChanges, options?: CallOptions): Promise<Record<string, string>> {
    const request = { ...this.#selector, ...splitNotes(changes) };
    return (await this.#rpc.queue.updateNotes(request, options)).notes;
  }

  /** The job's log, oldest line first. */
  logs(options?: CallOptions): AsyncGenerator<LogLine, void> {
    return paginate(
      (pageToken) => this.#rpc.queue.listLogs({ ...this.#selector, pageToken }, options),
      (page) => page.lines,
    );
  }

  /** Its parents with their results, by id. */
  parents<R = unknown>(options?: CallOptions): AsyncGenerator<JobInfo<R>, void> {
    return this.#relatives("listParents", options);
  }

  /** Its children with their results, by id. */
  children<R = unknown>(options?: CallOptions): AsyncGenerator<JobInfo<R>, void> {
    return this.#relatives("listChildren", options);
  }

  #relatives<R>(
    list: "listParents" | "listChildren",
    options?: CallOptions,
  ): AsyncGenerator<JobInfo<R>, void> {
    return paginate(
      (pageToken) => this.#rpc.queue[list]({ ...this.#selector, pageToken }, options),
      (page) => page.jobs.map(toJobInfo<R>),
    );
  }
}

/** The handle that an enqueue gives. */
export class EnqueuedJob<Result = unknown> extends JobHandle<Result> {
  readonly id: bigint;
  /** The job existed already, by `uniqueKey` or `ref`. */
  readonly duplicate: boolean;

  /** @internal */
  constructor(rpc: Rpc, { id, duplicate }: { id: bigint; duplicate: boolean }) {
    super(rpc, { id });
    this.id = id;
    this.duplicate = duplicate;
  }
}

export type NoteChanges = Record<string, string | null>;

export function splitNotes(changes: NoteChanges): {
  notes: Record<string, string>;
  remove: string[];
} {
  const entries = Object.entries(changes);
  return {
    notes: Object.fromEntries(
      entries.filter((entry): entry is [string, string] => entry[1] !== null),
    ),
    remove: entries.filter(([, value]) => value === null).map(([key]) => key),
  };
}
