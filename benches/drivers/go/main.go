// Command peers runs one workload against beanstalkd or River and prints one line of JSON.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

// A workload runs `jobs` jobs against a fresh queue and returns the time that counts.
type workload func(address string, jobs int) (time.Duration, error)

var systems = map[string]map[string]workload{
	"beanstalkd": {
		"enqueue-bulk": beanstalkdEnqueue(2, batchSize),
		"enqueue-many": beanstalkdEnqueue(1, 64),
		"enqueue-one":  beanstalkdEnqueue(1, 1),
		"drain-wide":   beanstalkdDrain(2, 256),
		"drain":        beanstalkdDrain(2, 32),
	},
	"river": {
		"enqueue-bulk": riverEnqueue,
		"drain-wide":   riverDrain,
	},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: peers beanstalkd|river ADDRESS WORKLOAD JOBS")
	}
	system, address, name := os.Args[1], os.Args[2], os.Args[3]
	run, found := systems[system][name]
	if !found {
		log.Fatalf("%s has no workload %s", system, name)
	}
	jobs, err := strconv.Atoi(os.Args[4])
	if err != nil || jobs < 1 {
		log.Fatalf("JOBS must be a positive number, not %q", os.Args[4])
	}
	elapsed, err := run(address, jobs)
	if err != nil {
		log.Fatalf("%s %s: %v", system, name, err)
	}
	line, err := json.Marshal(map[string]any{
		"workload": name, "jobs": jobs, "rate": float64(jobs) / elapsed.Seconds(),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(line))
}
