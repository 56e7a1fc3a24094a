package wakeq;

import java.util.Objects;

/**
 * What a handler would have returned or thrown for one job of a batch.
 *
 * @param result the job's result, if there is no error
 * @param error why the job did not finish, or null
 */
public record Outcome<R>(R result, Throwable error) {
  /** The job finished. */
  public static <R> Outcome<R> of(R result) {
    return new Outcome<>(result, null);
  }

  /** As if the handler had thrown; {@link Snooze}, {@link GiveUp} and {@link RetryIn} work too. */
  public static <R> Outcome<R> thrown(Throwable error) {
    return new Outcome<>(null, Objects.requireNonNull(error));
  }
}
