package wakeq;

import java.time.Duration;

/** Thrown by a handler to run its job again after a delay, without using an attempt. */
public final class Snooze extends RuntimeException {
  private static final long serialVersionUID = 1;

  final Duration delay;

  /** A negative delay counts as none. */
  public Snooze(Duration delay) {
    super("snoozed for " + delay, null, false, false);
    this.delay = delay.isNegative() ? Duration.ZERO : delay;
  }
}
