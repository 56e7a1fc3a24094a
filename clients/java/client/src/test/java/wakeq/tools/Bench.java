package wakeq.tools;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import tools.jackson.databind.json.JsonMapper;
import wakeq.Client;
import wakeq.ClientConfig;
import wakeq.NewJob;
import wakeq.Task;
import wakeq.Worker;
import wakeq.v1.AdminServiceGrpc;
import wakeq.v1.Counts;
import wakeq.v1.GetStatsRequest;

/** Times one workload against a fresh server, and prints a line of JSON. */
public final class Bench {
  record Args(int n, String pad) {}

  private static final Task<Args, Void> TASK = Task.of("bench", Args.class);
  private static final int BULK_SIZE = 256;

  // Numbering from here gives every job's arguments the same length, 128 bytes.
  private static final int FIRST_NUMBER = 1_000_000_000;
  private static final String PADDING = "x".repeat(103);

  private final Client client;
  private final String queue;
  private final int jobs;
  private final AtomicInteger next = new AtomicInteger();

  private Bench(Client client, String queue, int jobs) {
    this.client = client;
    this.queue = queue;
    this.jobs = jobs;
  }

  public static void main(String[] args) throws InterruptedException {
    if (args.length != 3 || !args[2].matches("[1-9]\\d{0,8}")) {
      usage();
    }
    int jobs = Integer.parseInt(args[2]);
    long warmUp = Long.parseLong(System.getenv().getOrDefault("WARM_UP_SECONDS", "8"));
    try (Client client = Client.connect(new ClientConfig().servers(args[0]))) {
      // A service runs compiled code, so the JIT gets its time first, in other queues.
      long warm = System.nanoTime() + warmUp * 1_000_000_000;
      int roundSize = Map.of("latency", 500, "enqueue-one", 2_000).getOrDefault(args[1], 20_000);
      for (int round = 0; System.nanoTime() - warm < 0; round++) {
        new Bench(client, "warm-up-" + round, roundSize).run(args[1]);
      }
      Map<String, Object> report = new LinkedHashMap<>();
      report.put("workload", args[1]);
      report.put("jobs", jobs);
      report.putAll(new Bench(client, "default", jobs).run(args[1]));
      System.out.println(JsonMapper.shared().writeValueAsString(report));
    }
  }

  private static Map<String, Number> usage() {
    System.err.println(
        "usage: bench ADDR"
            + " enqueue-one|enqueue-many|enqueue-threads|enqueue-bulk|drain|drain-wide|latency"
            + " JOBS");
    System.exit(2);
    return null;
  }

  private Map<String, Number> run(String workload) throws InterruptedException {
    return switch (workload) {
      case "enqueue-one" -> timeEnqueue(1, () -> inThread(this::enqueueSingly));
      case "enqueue-many" -> timeEnqueue(64, () -> enqueueAsync(new CompletableFuture<>()));
      case "enqueue-threads" -> timeEnqueue(64, () -> inThread(this::enqueueSingly));
      case "enqueue-bulk" -> timeEnqueue(2, () -> inThread(this::enqueueInBulk));
      case "drain" -> timeDrain(1, 64);
      case "drain-wide" -> timeDrain(2, 256);
      case "latency" -> timeLatency();
      default -> usage();
    };
  }

  private NewJob job(int index) {
    return TASK.job(new Args(FIRST_NUMBER + index, PADDING)).queue(queue);
  }

  private static CompletableFuture<Void> inThread(Runnable caller) {
    return CompletableFuture.runAsync(caller, Thread.ofPlatform()::start);
  }

  private void enqueueSingly() {
    for (int index = next.getAndIncrement(); index < jobs; index = next.getAndIncrement()) {
      client.enqueue(job(index));
    }
  }

  /** One caller, which enqueues its next job when the last is acknowledged. */
  private CompletableFuture<Void> enqueueAsync(CompletableFuture<Void> done) {
    int index = next.getAndIncrement();
    if (index >= jobs) {
      done.complete(null);
      return done;
    }
    client
        .enqueueAsync(job(index))
        .whenComplete((stored, error) -> {
          if (error == null) {
            enqueueAsync(done);
          } else {
            done.completeExceptionally(error);
          }
        });
    return done;
  }

  private void enqueueInBulk() {
    for (int first = next.getAndAdd(BULK_SIZE); first < jobs; first = next.getAndAdd(BULK_SIZE)) {
      List<NewJob> batch = new ArrayList<>(BULK_SIZE);
      for (int index = first; index < Math.min(first + BULK_SIZE, jobs); index++) {
        batch.add(job(index));
      }
      client.enqueueMany(batch);
    }
  }

  private Map<String, Number> timeEnqueue(int callers, Supplier<CompletableFuture<Void>> caller) {
    long began = System.nanoTime();
    Stream.generate(caller).limit(callers).toList().forEach(CompletableFuture::join);
    Map<String, Number> rate = rateSince(began);
    expect("ready", counts().getReady());
    return rate;
  }

  private Map<String, Number> timeDrain(int workers, int slots) throws InterruptedException {
    timeEnqueue(2, () -> inThread(this::enqueueInBulk));
    long began = System.nanoTime();
    Crew crew = new Crew(workers, slots, () -> {});
    crew.finish();
    Map<String, Number> rate = rateSince(began);
    crew.verify();
    return rate;
  }

  private Map<String, Number> timeLatency() throws InterruptedException {
    BlockingQueue<Long> starts = new LinkedBlockingQueue<>();
    Crew crew = new Crew(1, 64, () -> starts.add(System.nanoTime()));
    double[] waits = new double[jobs];
    for (int index = 0; index < jobs; index++) {
      Thread.sleep(2); // Each job meets an idle worker and server.
      long began = System.nanoTime();
      client.enqueue(job(index));
      waits[index] = (starts.take() - began) / 1e6;
    }
    crew.finish();
    crew.verify();
    Arrays.sort(waits);
    return Map.of("p50_ms", waits[jobs / 2], "p99_ms", waits[(int) (jobs * 0.99)]);
  }

  private Map<String, Number> rateSince(long began) {
    return Map.of("rate", Math.round(jobs * 1e9 / (System.nanoTime() - began)));
  }

  private Counts counts() {
    return client
        .call(
            AdminServiceGrpc.getGetStatsMethod(),
            GetStatsRequest.newBuilder().setQueue(queue).build())
        .getTotal();
  }

  private void expect(String what, long count) {
    if (count != jobs) {
      throw new AssertionError(count + " of " + jobs + " jobs are " + what);
    }
  }

  /** Workers that count how often each job runs. */
  private final class Crew {
    private final AtomicIntegerArray runs = new AtomicIntegerArray(jobs);
    private final CountDownLatch left = new CountDownLatch(jobs);
    private final List<Worker> workers = new ArrayList<>();

    Crew(int size, int slots, Runnable started) {
      while (workers.size() < size) {
        workers.add(
            new Worker(client)
                .queues(queue)
                .concurrency(slots)
                .consume(
                    TASK,
                    job -> {
                      started.run();
                      runs.incrementAndGet(job.args().n() - FIRST_NUMBER);
                      left.countDown();
                    })
                .start());
      }
    }

    /** Returns once the last finish is acknowledged. */
    void finish() throws InterruptedException {
      left.await();
      workers.forEach(Worker::stop);
      workers.forEach(Worker::close);
    }

    void verify() {
      expect("run once", IntStream.range(0, jobs).filter(index -> runs.get(index) == 1).count());
      expect("finished", counts().getFinished());
    }
  }
}
