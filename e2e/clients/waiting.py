import time
from collections.abc import Callable

# Generous, because a wait ends as soon as its condition holds.
PATIENCE = 30


def until(condition: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)


def now_ms() -> int:
    return time.time_ns() // 1_000_000
