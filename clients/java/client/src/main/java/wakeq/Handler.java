package wakeq;

import java.util.List;

/**
 * Runs a job. Returning finishes it. Throwing fails the attempt, and the job is retried; see also
 * {@link Snooze}, {@link GiveUp} and {@link RetryIn}. The thread is interrupted when it should
 * stop.
 */
@FunctionalInterface
public interface Handler<A, R> {
  R handle(RunningJob<A> job) throws Exception;

  /** A handler without a result. */
  @FunctionalInterface
  interface NoResult<A> {
    void handle(RunningJob<A> job) throws Exception;
  }

  /**
   * Runs several jobs, and returns one outcome for each, in order. What it throws is every job's
   * outcome. The thread is interrupted once every job should stop.
   */
  @FunctionalInterface
  interface Batch<A, R> {
    List<Outcome<R>> handle(List<RunningJob<A>> jobs) throws Exception;
  }
}
