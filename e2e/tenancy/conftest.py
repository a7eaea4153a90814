"""The fixtures that this suite adds to those in ../kubernetes/shared_fixtures.py."""

import pytest
from shop import Shop


@pytest.fixture(scope="session")
def shop(cluster, tmp_path_factory):
    """The region, topics and Grant of examples/tls-app, all Ready, without its apps."""
    shop = Shop(cluster, tmp_path_factory.mktemp("shop"))
    cluster.apply(*shop.objects)
    cluster.wait_ready(*shop.objects)
    yield shop
    cluster.kubectl("delete", "namespace", "team-shop", "team-audit", "--wait=false")
