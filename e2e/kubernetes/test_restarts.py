"""Pods come and go, and messages stay."""

import contextlib

import pytest
from cluster import BROKER_NAMESPACE, OPERATOR_NAMESPACE, eventually
from manifests import example
from messages import Sender, expect_exactly, numbered, receive, send


@contextlib.contextmanager
def operators(cluster, count):
    """Runs that many operators for the length of a `with` block."""

    def scale(replicas):
        deployment = ["deployment/geminga-operator", "-n", OPERATOR_NAMESPACE]
        cluster.kubectl("scale", *deployment, f"--replicas={replicas}")
        cluster.kubectl("rollout", "status", *deployment, "--timeout=90s")

        def done():
            assert len(cluster.operators()) == replicas

        eventually(done)

    try:
        scale(count)
        yield
    finally:
        scale(1)


@pytest.mark.parametrize("deletions", [1, pytest.param(5, marks=pytest.mark.full)])
def test_deleting_the_brokers_pod_loses_no_receipted_message_and_no_ack(cluster, regions, team, deletions):
    topic = team.path("t")
    acked = 0
    with Sender(regions["eu"], topic, "eu") as sender:
        for _ in range(deletions):
            # This client cannot ask for ack receipts. It closes its consumer, and the answer to that stands in.
            assert receive(regions["eu"], topic, 20) == sender.receipted[acked : acked + 20]
            acked += 20
            cluster.kubectl("delete", "pod", "eu-broker-0", "-n", BROKER_NAMESPACE, "--now")
            sender.advance()

    assert receive(regions["us"], topic, len(sender.receipted)) == sender.receipted
    expect_exactly(regions["eu"], topic, sender.receipted[acked:])
    cluster.wait_ready(*example())


def test_messages_flow_while_there_is_no_operator_and_its_successor_catches_up(cluster, regions, team):
    topic = team.path("t")
    brokers = [cluster.pod(region)["metadata"]["uid"] for region in regions]
    untouched = cluster.live(team.topic_namespace)["metadata"]["resourceVersion"]

    with Sender(regions["eu"], topic, "eu") as sender:
        with operators(cluster, 0):
            cluster.apply(team.topic("late"))
            sender.advance()
            assert receive(regions["us"], topic, 100) == numbered("eu", 0, 100)
            assert cluster.live(team.topic("late"))["status"] == {"observedGeneration": -1}
        cluster.wait_ready(team.topic("late"), *example())
        sender.advance()

    expect_exactly(regions["eu"], topic, sender.receipted)
    assert [cluster.pod(region)["metadata"]["uid"] for region in regions] == brokers
    assert cluster.live(team.topic_namespace)["metadata"]["resourceVersion"] == untouched


@pytest.mark.full
def test_a_broker_that_restarts_with_no_operator_finds_its_topics_and_peers(cluster, regions, team):
    with operators(cluster, 0):
        cluster.kubectl("delete", "pod", "eu-broker-0", "-n", BROKER_NAMESPACE)
        send(regions["eu"], team.path("t"), ["hello"])
        assert receive(regions["us"], team.path("t"), 1) == ["hello"]


@pytest.mark.full
def test_a_standby_operator_takes_over_from_a_deleted_leader(cluster, team):
    def leader():
        return cluster.get("lease", "geminga-operator", "-n", OPERATOR_NAMESPACE)["spec"].get("holderIdentity")

    first = leader()
    with operators(cluster, 2):
        (standby,) = {pod["metadata"]["name"] for pod in cluster.operators()} - {first}
        cluster.apply(team.topic("before"))
        cluster.wait_ready(team.topic("before"))
        assert "leading" not in cluster.kubectl("logs", standby, "-n", OPERATOR_NAMESPACE)
        assert leader() == first

        cluster.kubectl("delete", "pod", first, "-n", OPERATOR_NAMESPACE)
        cluster.apply(team.topic("after"))
        cluster.wait_ready(team.topic("after"))
        assert leader() not in (first, None)


@pytest.mark.full
def test_the_operator_leads_again_after_its_lease_is_deleted(cluster, team):
    lease = ["lease", "geminga-operator", "-n", OPERATOR_NAMESPACE]
    cluster.kubectl("delete", *lease, "--wait=false")

    def held():
        assert cluster.get(*lease)["spec"].get("holderIdentity")

    eventually(held)
    cluster.apply(team.topic("after"))
    cluster.wait_ready(team.topic("after"))
