import threading
from concurrent.futures import ThreadPoolExecutor

from client import Producer, numbered

BURST = 10
MAX_MESSAGES = 50_000


class Traffic:
    """Sends numbered messages in the background. Leaving the block waits for the last receipt."""

    def __init__(self, producer: Producer, pause: float = 0) -> None:
        self.producer, self.pause = producer, pause
        self.sent: list[str] = []
        self.stopping = threading.Event()

    def __enter__(self) -> "Traffic":
        self.sending = ThreadPoolExecutor(1).submit(self.send)
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.sending.result()

    def send(self) -> None:
        while len(self.sent) < MAX_MESSAGES and not self.stopping.wait(self.pause):
            burst = numbered(len(self.sent) + BURST, len(self.sent))
            self.producer.send_all(burst)
            self.sent += burst
