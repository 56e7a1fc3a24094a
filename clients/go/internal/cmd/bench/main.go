// Command bench times one workload against a fresh server, and prints a line of JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"wakeq.invalid/wakeq"
	"wakeq.invalid/wakeq/wakeqv1"
)

const (
	bulkSize = 256
	// Numbering from here gives every job's arguments the same length, 128 bytes.
	firstNumber = 1_000_000_000
)

type args struct {
	N   int    `json:"n"`
	Pad string `json:"pad"`
}

var (
	task    = wakeq.NewTask[args, wakeq.None]("bench")
	padding = strings.Repeat("x", 103)
	ctx     = context.Background()
)

type report map[string]any

type bench struct {
	client *wakeq.Client
	jobs   int
}

func main() {
	workloads := map[string]func(bench) report{
		"enqueue-one":  func(b bench) report { return b.timeEnqueue(1, 1) },
		"enqueue-many": func(b bench) report { return b.timeEnqueue(64, 1) },
		"enqueue-bulk": func(b bench) report { return b.timeEnqueue(2, bulkSize) },
		"drain":        func(b bench) report { return b.timeDrain(1, 64) },
		"drain-wide":   func(b bench) report { return b.timeDrain(2, 256) },
		"latency":      bench.timeLatency,
	}
	var jobs int
	if len(os.Args) == 4 && workloads[os.Args[2]] != nil {
		jobs, _ = strconv.Atoi(os.Args[3])
	}
	if jobs < 1 {
		fmt.Fprintln(os.Stderr, "usage: bench ADDR enqueue-one|enqueue-many|enqueue-bulk|drain|drain-wide|latency JOBS")
		os.Exit(2)
	}
	client, err := wakeq.Connect(wakeq.Config{Servers: []string{os.Args[1]}})
	check(err)
	b := bench{client, jobs}
	if stored := b.counts(); stored.GetReady()+stored.GetFinished() > 0 {
		log.Fatal("the server holds jobs of an earlier run")
	}
	figures := workloads[os.Args[2]](b)
	figures["workload"], figures["jobs"] = os.Args[2], jobs
	check(json.NewEncoder(os.Stdout).Encode(figures))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (b bench) counts() *wakeqv1.Counts {
	stats, err := b.client.Admin().GetStats(ctx, &wakeqv1.GetStatsRequest{Task: task.Name()})
	check(err)
	return stats.Total
}

func (b bench) expect(what string, count int64) {
	if count != int64(b.jobs) {
		log.Fatalf("%d of %d jobs are %s", count, b.jobs, what)
	}
}

func (b bench) rate(elapsed time.Duration) report {
	return report{"rate": int(float64(b.jobs) / elapsed.Seconds())}
}

func (b bench) timeEnqueue(callers, size int) report {
	began := time.Now()
	var next atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for {
				first := int(next.Add(int64(size))) - size
				if first >= b.jobs {
					return
				}
				b.enqueue(first, min(size, b.jobs-first))
			}
		})
	}
	running.Wait()
	elapsed := time.Since(began)
	b.expect("ready", b.counts().GetReady())
	return b.rate(elapsed)
}

func (b bench) enqueue(first, count int) {
	if count == 1 {
		_, err := task.Enqueue(ctx, b.client, args{firstNumber + first, padding})
		check(err)
		return
	}
	specs := make([]wakeq.Spec, count)
	for i := range specs {
		specs[i] = task.Job(args{firstNumber + first + i, padding})
	}
	_, err := b.client.EnqueueMany(ctx, specs...)
	check(err)
}

// work returns the time until the last finish was acknowledged, having checked that each job ran once.
func (b bench) work(workers, slots int, started func()) time.Duration {
	runs := make([]atomic.Int32, b.jobs)
	var total atomic.Int64
	working, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	var running sync.WaitGroup
	for range workers {
		worker := wakeq.NewWorker(b.client, wakeq.WorkerConfig{Concurrency: slots})
		task.Handle(worker, func(_ context.Context, job *wakeq.Job[args]) (wakeq.None, error) {
			started()
			if runs[job.Args.N-firstNumber].Add(1) > 1 {
				check(errors.New("a job ran twice"))
			}
			if total.Add(1) == int64(b.jobs) {
				stop()
			}
			return wakeq.None{}, nil
		})
		running.Go(func() { check(worker.Run(working)) })
	}
	running.Wait()
	elapsed := time.Since(began)
	b.expect("finished", b.counts().GetFinished())
	return elapsed
}

func (b bench) timeDrain(workers, slots int) report {
	b.timeEnqueue(2, bulkSize)
	return b.rate(b.work(workers, slots, func() {}))
}

func (b bench) timeLatency() report {
	starts := make(chan time.Time, 1)
	var worker sync.WaitGroup
	worker.Go(func() { b.work(1, 64, func() { starts <- time.Now() }) })
	waits := make([]float64, b.jobs)
	for i := range waits {
		time.Sleep(2 * time.Millisecond) // Each job meets an idle worker and server.
		began := time.Now()
		b.enqueue(i, 1)
		waits[i] = (<-starts).Sub(began).Seconds() * 1000
	}
	worker.Wait()
	slices.Sort(waits)
	return report{"p50_ms": waits[b.jobs/2], "p99_ms": waits[b.jobs*99/100]}
}
