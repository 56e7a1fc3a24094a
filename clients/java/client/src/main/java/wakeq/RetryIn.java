package wakeq;

import java.time.Duration;

/** Thrown by a handler to fail this attempt, and wait a given time instead of the backoff. */
public final class RetryIn extends RuntimeException {
  private static final long serialVersionUID = 1;

  final Duration delay;

  /** The cause is recorded on the job. A negative delay counts as none. */
  public RetryIn(Duration delay, Throwable cause) {
    super(cause);
    this.delay = delay.isNegative() ? Duration.ZERO : delay;
  }
}
