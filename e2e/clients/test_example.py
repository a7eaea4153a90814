"""examples/work-queue, run as its README says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "examples/work-queue/demo.py"
POISON, INTERRUPTED = "job-07", "job-40"


@pytest.fixture
def broker(own_broker):
    return own_broker


@pytest.mark.only("python")
def test_every_job_is_done_and_only_the_one_that_crashes_its_worker_is_dead_lettered(broker, connect_with):
    output = subprocess.run([sys.executable, DEMO, broker.url], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output)
    assert re.findall(r"was killed during (.*)", output) == [INTERRUPTED]
    crashes = re.findall(r"crashed during (.*)", output)
    assert set(crashes) == {POISON}
    # Three crashes count towards its limit. Any other did not, so it had neighbours then.
    assert len(crashes) > 3

    def keys(topic):
        reader = connect_with("python").reader(topic)
        return {reader.receive().key for _ in iter(reader.has_next, False)}

    assert len(keys("jobs")) == 60
    assert keys("dead-jobs") == {POISON}
    assert keys("results") == keys("jobs") - {POISON}
