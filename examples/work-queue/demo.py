"""Runs jobs through five workers, and kills one of them mid-job: python demo.py [SERVICE_URL]"""

import json
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import pulsar

WORKERS = 5
PATIENCE_SECONDS = 120
JOBS: dict[str, dict[str, float]] = {f"job-{number:02}": {"seconds": 0.05} for number in range(60)}
JOBS["job-07"] = {"poison": True}
JOBS["job-40"] = {"seconds": 3}
INTERRUPTED = "job-40"

stopping = threading.Event()
# Whoever takes this kills their worker, so it happens once.
first_attempt = threading.Lock()


def say(line: str) -> None:
    sys.stdout.write(f"{line}\n")


class Supervisor(threading.Thread):
    """Keeps one worker running, as Kubernetes would."""

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name=name)
        self.command = [sys.executable, str(Path(__file__).with_name("worker.py")), url]
        self.worker = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)

    def run(self) -> None:
        while True:
            job = "no job"
            for job in map(str.strip, self.worker.stdout or []):
                if job == INTERRUPTED and first_attempt.acquire(blocking=False):
                    self.worker.kill()
            status = self.worker.wait()
            if stopping.is_set():
                return
            say(f"{self.name} {'was killed' if status < 0 else 'crashed'} during {job}")
            self.worker = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)

    def stop(self) -> None:
        while self.is_alive():
            self.worker.kill()
            self.join(0.1)


def main(url: str = "pulsar://127.0.0.1:6650") -> None:
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    outcomes: queue.Queue[tuple[str, str]] = queue.Queue()

    def note(consumer: pulsar.Consumer, message: pulsar.Message) -> None:
        consumer.acknowledge(message)
        outcomes.put((message.topic_name().rsplit("/", 1)[1], message.partition_key()))

    watcher = client.subscribe(["results", "dead-jobs"], "demo", message_listener=note)
    producer = client.create_producer("jobs")
    for name, job in JOBS.items():
        producer.send(json.dumps(job).encode(), partition_key=name)

    supervisors = [Supervisor(f"worker-{number}", url) for number in range(WORKERS)]
    ended: dict[str, set[str]] = {"results": set(), "dead-jobs": set()}
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        for supervisor in supervisors:
            supervisor.start()
        while missing := set(JOBS).difference(*ended.values()):
            topic, name = outcomes.get(timeout=max(0, deadline - time.monotonic()))
            ended[topic].add(name)
    except queue.Empty:
        sys.exit(f"after {PATIENCE_SECONDS} s, these jobs have not ended: {', '.join(sorted(missing))}")
    finally:
        stopping.set()
        for supervisor in supervisors:
            supervisor.stop()
        watcher.unsubscribe()
        client.close()
    say(f"done: {len(ended['results'])} of {len(JOBS)} jobs")
    say(f"in the dead-letter topic: {', '.join(sorted(ended['dead-jobs']))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
