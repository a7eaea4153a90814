"""Many objects at once."""

import json
import time

import pytest
from cluster import eventually
from messages import receive, send


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_ten_thousand_topics_turn_ready(cluster, regions, team):
    count = 10_000
    topics = [team.topic(f"many-{number}") for number in range(count)]
    started = time.monotonic()
    cluster.kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, topics)))
    created = time.monotonic()

    def all_ready():
        rows = cluster.kubectl("get", "topics", "-n", team.name, "--no-headers", "--chunk-size=2000")
        ready = rows.count(" True ")
        assert ready == count + 1

    eventually(all_ready, 900, pause=10)
    print(f"created in {created - started:.0f} s, all Ready {time.monotonic() - created:.0f} s later")
    send(regions["eu"], team.path(f"many-{count - 1}"), ["hello"])
    assert receive(regions["us"], team.path(f"many-{count - 1}"), 1) == ["hello"]
