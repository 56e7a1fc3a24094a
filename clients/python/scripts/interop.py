"""Python's side of clients/interop: an echoing worker, and a producer that checks the echoes."""

import argparse
import json
import sys
from pathlib import Path

import wakeq


def work(address: str, queue: str) -> int:
    worker = wakeq.Worker(address, queues=queue)

    @worker.task("echo")
    def echo(job: wakeq.Job[object]) -> object:
        return job.args

    @worker.task("echo.bytes")
    async def echo_bytes(job: wakeq.AsyncJob[bytes]) -> bytes:
        return job.args

    worker.run()
    return 0


def enqueue(address: str, queue: str) -> int:
    vectors = json.loads((Path(__file__).parents[2] / "scenarios.json").read_bytes())["vectors"]
    cases = [*(("echo", json.loads(text)) for text in vectors), ("echo.bytes", bytes(range(256)))]
    status = 0
    with wakeq.Client(address) as client:
        jobs = [client.enqueue(task, value, queue=queue, max_attempts=1) for task, value in cases]
        for job, (_, sent) in zip(jobs, cases, strict=True):
            echoed = client.result(job, timeout=60)
            # Python holds True and 1 equal, and compares an int with a float exactly.
            if echoed != sent or isinstance(echoed, bool) != isinstance(sent, bool):
                print(f"sent {sent!r}, got {echoed!r}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="interop", description=__doc__)
    parser.add_argument("role", choices=["work", "enqueue"])
    parser.add_argument("address")
    parser.add_argument("queue")
    options = parser.parse_args()
    sys.exit({"work": work, "enqueue": enqueue}[options.role](options.address, options.queue))
