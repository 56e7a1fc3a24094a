// Command interop is Go's side of the cross-language test.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"wakeq.invalid/wakeq"
	"wakeq.invalid/wakeq/internal/scenarios"
)

var (
	echo      = wakeq.NewTask[any, any]("echo")
	echoBytes = wakeq.NewTask[[]byte, []byte]("echo.bytes")
)

func main() {
	modes := map[string]func(*wakeq.Client, string) error{"work": work, "enqueue": enqueue}
	if len(os.Args) != 4 || modes[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: interop work|enqueue ADDR QUEUE")
		os.Exit(2)
	}
	client, err := wakeq.Connect(wakeq.Config{Servers: []string{os.Args[2]}})
	if err == nil {
		err = modes[os.Args[1]](client, os.Args[3])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func work(client *wakeq.Client, queue string) error {
	worker := wakeq.NewWorker(client, wakeq.WorkerConfig{Queues: []string{queue}})
	echo.Handle(worker, func(_ context.Context, job *wakeq.Job[any]) (any, error) { return job.Args, nil })
	echoBytes.Handle(worker, func(_ context.Context, job *wakeq.Job[[]byte]) ([]byte, error) { return job.Args, nil })
	return worker.Run(context.Background())
}

func enqueue(client *wakeq.Client, queue string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	list, err := scenarios.Load()
	if err != nil {
		return err
	}
	for _, vector := range list.Vectors {
		sent, err := scenarios.Value(vector)
		if err != nil {
			return err
		}
		got, err := call(ctx, client, queue, echo, sent)
		if err != nil {
			return err
		}
		if !scenarios.Equal(sent, got) {
			text, _ := json.Marshal(got)
			return fmt.Errorf("%s came back as %s", vector, text)
		}
	}
	got, err := call(ctx, client, queue, echoBytes, scenarios.AllBytes())
	if err == nil && !bytes.Equal(got, scenarios.AllBytes()) {
		return fmt.Errorf("the 256 byte values came back as %x", got)
	}
	return err
}

func call[T any](ctx context.Context, client *wakeq.Client, queue string, task wakeq.Task[T, T], args T) (T, error) {
	job, err := task.Enqueue(ctx, client, args, wakeq.Queue(queue), wakeq.MaxAttempts(1))
	if err != nil {
		return args, err
	}
	return task.Wait(ctx, client, job.ID)
}
