"""One consumer of the queue: python worker.py SERVICE_URL"""

import json
import os
import sys
import time

import pulsar


def work(job: dict[str, float]) -> None:
    if job.get("poison"):
        os._exit(1)  # as a segmentation fault would: no exception, no negative ack, no goodbye
    time.sleep(job["seconds"])


def main(url: str) -> None:
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    results = client.create_producer("results")
    jobs = client.subscribe(
        "jobs",
        "workers",
        consumer_type=pulsar.ConsumerType.Shared,
        initial_position=pulsar.InitialPosition.Earliest,
        # Small, so that a slow job keeps few others waiting behind it.
        receiver_queue_size=5,
        dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(max_redeliver_count=2, dead_letter_topic="dead-jobs"),
    )
    while True:
        message = jobs.receive()
        print(message.partition_key(), flush=True)
        work(json.loads(message.data()))
        # The result goes first, so a crash in between repeats the job and never loses it.
        results.send(b"done", partition_key=message.partition_key())
        jobs.acknowledge(message)


if __name__ == "__main__":
    main(sys.argv[1])
