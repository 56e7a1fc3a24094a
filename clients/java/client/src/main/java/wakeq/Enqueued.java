package wakeq;

/**
 * Where an enqueue went.
 *
 * @param id the job
 * @param duplicate whether the job existed already, by its unique key or ref
 */
public record Enqueued(long id, boolean duplicate) {}
