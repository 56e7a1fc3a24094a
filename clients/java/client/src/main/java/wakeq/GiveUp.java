package wakeq;

/** Thrown by a handler to fail its job, whatever attempts are left. */
public final class GiveUp extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The reason is recorded on the job. */
  public GiveUp(String reason) {
    super(reason);
  }

  /** The reason and its cause are recorded on the job. */
  public GiveUp(String reason, Throwable cause) {
    super(reason, cause);
  }
}
