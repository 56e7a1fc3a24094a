// Package wakeqtest runs a real wakeq server for a test, so handlers can be tested end to end.
package wakeqtest

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"wakeq.invalid/wakeq"
)

const startTimeout = time.Minute

var listening = regexp.MustCompile(`listening on (\S+:\d+)`)

// Server is a server process that ends with its test.
type Server struct {
	// Addr is its host:port.
	Addr string
	// Kill ends it at once, as a crash would.
	Kill func()
}

// Start runs an in-memory server on a free port, and copies its log to the test's. The binary is
// WAKEQ_BIN, or wakeq on PATH. The flags go to "wakeq serve", and may set --db and --listen.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	command := exec.Command(cmp.Or(os.Getenv("WAKEQ_BIN"), "wakeq"), append([]string{"serve"}, flags...)...)
	// The developer's own settings must not reach it, least of all a database.
	command.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WAKEQ_") })
	command.Env = append(command.Env, "WAKEQ_DB=:memory:", "WAKEQ_LISTEN=127.0.0.1:0", "TMPDIR="+t.TempDir())
	stderr, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatalf("starting wakeq, which must be on PATH or named by WAKEQ_BIN: %v", err)
	}

	address := make(chan string, 1)
	var copier sync.WaitGroup
	copier.Go(func() {
		defer close(address)
		log := io.TeeReader(stderr, t.Output())
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if found := listening.FindStringSubmatch(lines.Text()); found != nil {
				address <- found[1]
				break
			}
		}
		_, _ = io.Copy(io.Discard, log)
	})
	server := &Server{Kill: sync.OnceFunc(func() {
		_ = command.Process.Kill() // It may have exited by itself.
		copier.Wait()
		_ = command.Wait()
	})}
	t.Cleanup(server.Kill)
	select {
	case server.Addr = <-address:
	case <-time.After(startTimeout):
	}
	if server.Addr == "" {
		t.Fatal("wakeq did not start listening; its log is above")
	}
	return server
}

// Client connects to the server until the test ends.
func (s *Server) Client(t testing.TB) *wakeq.Client {
	t.Helper()
	return Connect(t, wakeq.Config{Servers: []string{s.Addr}})
}

// Connect makes a client that logs to the test, and closes it when the test ends. If config names
// its servers, the environment is ignored: its token and certificates are meant for other ones.
func Connect(t testing.TB, config wakeq.Config) *wakeq.Client {
	t.Helper()
	if len(config.Servers) > 0 {
		config.IgnoreEnvironment = true
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	client, err := wakeq.Connect(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Run runs a worker in the background, and drains it when the test ends.
func Run(t testing.TB, worker *wakeq.Worker) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := worker.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
}
