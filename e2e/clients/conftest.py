from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from client import Client
from gaps import GAPS
from process import Driver

from broker import Broker

LIBRARIES = ("python", "node", "java2", "java4")
numbers = count()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--client", action="append", choices=[*LIBRARIES, "admin"], help="the default is all")
    parser.addoption("--quick", action="store_true", help="leave out the slow scenarios")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    chosen = config.getoption("client") or [*LIBRARIES, "admin"]
    kept, left_out = [], []
    for item in items:
        only, full = item.get_closest_marker("only"), item.get_closest_marker("full")
        library = only.args[0] if only else item.callspec.params["library"]
        for needs in item.iter_markers("needs"):
            if library in GAPS[needs.args[0]]:
                item.add_marker(pytest.mark.skip(f"{library} lacks {needs.args[0]}"))
        is_too_slow = config.getoption("quick") and full and library in full.args
        (kept if library in chosen and not is_too_slow else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    broker = Broker(tmp_path_factory.mktemp("broker"))
    yield broker
    broker.stop()


@pytest.fixture
def own_broker(tmp_path: Path) -> Iterator[Broker]:
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture(scope="session", params=LIBRARIES)
def library(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="session")
def drivers() -> Iterator[Callable[[str], Driver]]:
    """One process for each library, replaced if it has crashed so that one failure stays one."""
    running: dict[str, Driver] = {}

    def driver(library: str) -> Driver:
        if library not in running or running[library].process.poll() is not None:
            running[library] = Driver(library)
        return running[library]

    yield driver
    for process in running.values():
        process.stop()


@pytest.fixture
def connect_with(drivers: Callable[[str], Driver], broker: Broker) -> Iterator[Callable[..., Client]]:
    with ExitStack() as opened:

        def connect(library: str, url: str = broker.url, **options: object) -> Client:
            client = Client(drivers(library), url, **options)
            opened.callback(client.close)
            return client

        yield connect


@pytest.fixture
def connect(connect_with: Callable[..., Client], library: str) -> Callable[..., Client]:
    """Opens another client of the library under test, with a connection of its own."""
    return lambda *url, **options: connect_with(library, *url, **options)


@pytest.fixture
def client(connect: Callable[..., Client]) -> Client:
    return connect()


@pytest.fixture
def namespace(broker: Broker) -> str:
    name = f"public/n{next(numbers)}"
    broker.rest("PUT", f"namespaces/{name}")
    return name


@pytest.fixture
def topic(namespace: str) -> str:
    return f"persistent://{namespace}/t"
