"""examples/two-regions under `geminga up`, as the README runs it."""

import os
import subprocess
from pathlib import Path

import pulsar
import pytest
from waiting import PATIENCE

from broker import free_ports

EXAMPLE = Path(__file__).parents[2] / "examples/two-regions"


@pytest.fixture
def port(tmp_path):
    # The regions take ports up to 13 above the first, so the HTTP ports stay clear of those.
    first = free_ports(1)[0]
    command = [os.environ["GEMINGA_BIN"], "up", EXAMPLE, f"--data={tmp_path}"]
    command += [f"--port={first}", f"--http-port={first + 20}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        try:
            assert any(line.startswith("Try") for line in up.stdout), "`up` ended before it was ready"
            yield first
        finally:
            up.terminate()


@pytest.mark.only("python")
def test_what_is_published_in_one_region_is_received_in_the_other(port):
    eu, us = (pulsar.Client(f"pulsar://127.0.0.1:{port + offset}") for offset in (0, 10))
    try:
        consumer = us.subscribe("payments/orders/created", "billing")
        eu.create_producer("payments/orders/created").send(b"hello")
        assert consumer.receive(int(PATIENCE * 1000)).data() == b"hello"
    finally:
        eu.close()
        us.close()
