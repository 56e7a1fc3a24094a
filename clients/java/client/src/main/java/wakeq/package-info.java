/**
 * The Java client of the wakeq job queue.
 *
 * <p>Declare a {@link wakeq.Task}, enqueue its jobs through a {@link wakeq.Client}, and run them in
 * a {@link wakeq.Worker}. A call that fails throws {@link io.grpc.StatusRuntimeException}; as in
 * gRPC, an interrupt gives {@code CANCELLED} and leaves the thread's flag set. The generated stubs
 * of the whole API are in {@code wakeq.v1}.
 */
package wakeq;
