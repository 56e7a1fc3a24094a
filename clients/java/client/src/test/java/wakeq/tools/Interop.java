package wakeq.tools;

import java.time.Duration;
import java.util.Arrays;
import java.util.Set;
import wakeq.Client;
import wakeq.ClientConfig;
import wakeq.RunningJob;
import wakeq.Task;
import wakeq.Worker;

/** Java's side of the cross-language test. */
public final class Interop {
  private static final Task<Object, Object> ECHO = Task.of("echo", Object.class, Object.class);
  private static final Task<byte[], byte[]> ECHO_BYTES =
      Task.of("echo.bytes", byte[].class, byte[].class);

  private Interop() {}

  public static void main(String[] args) {
    if (args.length != 3 || !Set.of("work", "enqueue").contains(args[0])) {
      System.err.println("usage: interop work|enqueue ADDR QUEUE");
      System.exit(2);
    }
    try (Client client = Client.connect(new ClientConfig().servers(args[1]))) {
      if (args[0].equals("work")) {
        work(client, args[2]);
      } else {
        enqueue(client, args[2]);
      }
    }
  }

  private static void work(Client client, String queue) {
    new Worker(client)
        .queues(queue)
        .handle(ECHO, RunningJob::args)
        .handle(ECHO_BYTES, RunningJob::args)
        .run();
  }

  private static void enqueue(Client client, String queue) {
    for (String vector : SharedList.load().vectors()) {
      Object got = call(client, queue, ECHO, SharedList.value(vector));
      if (!SharedList.matches(vector, got)) {
        throw new AssertionError(vector + " came back as " + got);
      }
    }
    byte[] got = call(client, queue, ECHO_BYTES, SharedList.allBytes());
    if (!Arrays.equals(got, SharedList.allBytes())) {
      throw new AssertionError("the 256 byte values came back as " + Arrays.toString(got));
    }
  }

  private static <T> T call(Client client, String queue, Task<T, T> task, T args) {
    return client.result(
        task,
        client.enqueue(task.job(args).queue(queue).maxAttempts(1)).id(),
        Duration.ofMinutes(2));
  }
}
