package wakeq;

import wakeq.v1.Job;

/** A job has no result, because it failed, was cancelled or expired. */
public final class JobFailedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Job job;

  JobFailedException(Job job) {
    super("job " + job.getId() + " is in " + job.getState() + ": " + job.getLastError());
    this.job = job;
  }

  /** The job, with its state and errors. */
  public Job job() {
    return job;
  }
}
