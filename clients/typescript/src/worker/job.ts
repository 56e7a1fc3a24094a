import type { EnqueuedJob, JobInfo, NoteChanges } from "../handle.js";
import type { BatchOptions, EnqueuedJobs, EnqueueOptions } from "../producer.js";
import type { ArgsAnd, NewJob, Task } from "../task.js";

export type Level = "debug" | "info" | "warn" | "error";

/** One attempt at a job, as its handler sees it. */
export interface Job<Args = unknown> {
  readonly id: bigint;
  readonly task: string;
  readonly queue: string;
  readonly args: Args;
  /** Which attempt this is, from 1. */
  readonly attempt: number;
  /** The last attempt that the job may make; `Infinity` for no limit. */
  readonly maxAttempts: number;
  readonly priority: number;
  /** Empty if the job has none. */
  readonly group: string;
  /** Empty if the job has none. */
  readonly ref: string;
  /** The notes when the attempt began, with the producer's `traceparent` if it had one. */
  readonly notes: Readonly<Record<string, string>>;
  /** Aborts, with an `Interrupted`, on a cancel, a timeout, a lost lease or a forced shutdown. */
  readonly signal: AbortSignal;

  /** Adds a line to the job's log. Like notes, it is stored before the attempt's outcome. */
  log(message: string, level?: Level): void;
  /** Sets the note that the dashboard draws as a bar, from 0 to 100. */
  progress(percent: number): void;
  /** Merges into the job's notes; `null` deletes a key. */
  note(changes: NoteChanges): void;
  /** The job's parents with their results, by id. */
  parents<Result = unknown>(): AsyncGenerator<JobInfo<Result>, void>;
  /** Enqueues a job that runs if this attempt finishes, and is discarded otherwise. */
  spawn<A, R>(
    task: Task<A, R> | string,
    ...rest: ArgsAnd<NoInfer<A>, EnqueueOptions>
  ): Promise<EnqueuedJob<R>>;
  /** Spawns several jobs or a graph, all or none. */
  spawnMany<const Jobs extends readonly NewJob[]>(
    jobs: Jobs,
    options?: BatchOptions,
  ): Promise<EnqueuedJobs<Jobs>>;
  /**
   * Starts no more jobs of this job's group for some milliseconds, as after an outside rate limit.
   * It holds the whole queue if the job has no group. Resolves to the end of the hold.
   */
  hold(duration: number, scope?: "group" | "queue"): Promise<Date>;
}
