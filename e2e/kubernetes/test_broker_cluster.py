"""A BrokerCluster's life: edits, mistakes, stopping, deletion."""

import secrets

import pytest
from cluster import BROKER_NAMESPACE, eventually
from manifests import broker_cluster, listener
from messages import expect_exactly, numbered, send

KEPT = numbered("kept", 0, 10)


class Lone:
    """A region with no Federation, whose topic holds KEPT."""

    def __init__(self, cluster, name, team):
        self.cluster, self.name, self.team = cluster, name, team
        self.manifest = self.edit()

    def edit(self, **spec):
        manifest = broker_cluster(self.name, federation=self.name, **spec)
        self.cluster.apply(manifest)
        return manifest

    def child(self, kind, suffix):
        return [kind, f"{self.name}-{suffix}", "-n", BROKER_NAMESPACE]

    def expect_its_messages(self):
        self.cluster.wait_reason(self.manifest, "Serving")
        expect_exactly(self.cluster.service_url(self.name), self.team.path("t"), KEPT)


@pytest.fixture
def lone(cluster, new_team):
    name = f"lone-{secrets.token_hex(2)}"
    team = new_team(federation=name, regions=[name])
    lone = Lone(cluster, name, team)
    cluster.apply(*team.objects, team.topic("t"))
    cluster.wait_ready(lone.manifest, *team.objects, team.topic("t"))
    send(cluster.service_url(name), team.path("t"), KEPT)
    yield lone
    cluster.delete(lone.manifest)


def test_a_region_keeps_its_messages_and_key_when_stopped_and_when_deleted(cluster, lone):
    key = cluster.live(lone.manifest)["status"]["publicKey"]
    pods = ["pods", "-n", BROKER_NAMESPACE, "-l", f"geminga.io/broker-cluster={lone.name}"]
    cluster.wait_reason(lone.edit(brokers={"replicas": 0}), "Stopped")
    assert cluster.get(*pods)["items"] == []

    cluster.kubectl(
        "delete", "brokercluster", lone.name, "-n", BROKER_NAMESPACE, "--cascade=foreground", "--timeout=90s"
    )
    kinds = "statefulsets,services,configmaps,secrets,persistentvolumeclaims"

    def only_the_data_and_the_keys_are_left():
        left = {it["metadata"]["name"] for it in cluster.get(kinds, *pods[1:])["items"]}
        assert left == {f"{lone.name}-{suffix}" for suffix in ("data", "key", "roles", "ca")}

    eventually(only_the_data_and_the_keys_are_left)
    lone.edit()
    lone.expect_its_messages()
    assert cluster.live(lone.manifest)["status"]["publicKey"] == key


@pytest.mark.full
def test_edits_reach_the_pod_and_the_services(cluster, lone):
    before = cluster.pod(lone.name)["metadata"]["uid"]
    outer = listener("outer", host="mq.example.com", service={"type": "NodePort", "annotations": {"note": "hello"}})
    brokers = {"resources": {"limits": {"memory": "1Gi"}}, "podTemplate": {"metadata": {"labels": {"tier": "gold"}}}}
    cluster.wait_ready(lone.edit(listeners=[listener(), outer], brokers=brokers))

    pod, service = cluster.pod(lone.name), cluster.get(*lone.child("service", "outer"))
    assert pod["metadata"]["uid"] != before
    assert pod["metadata"]["labels"]["tier"] == "gold"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    assert service["metadata"]["annotations"]["note"] == "hello"
    url = cluster.live(lone.manifest)["status"]["listeners"][1]["serviceURL"]
    assert url == f"pulsar://mq.example.com:{service['spec']['ports'][0]['nodePort']}"

    cluster.wait_ready(lone.edit())
    assert "tier" not in cluster.pod(lone.name)["metadata"]["labels"]
    assert cluster.kubectl("get", *lone.child("service", "outer"), "--ignore-not-found") == ""
    lone.expect_its_messages()


@pytest.mark.full
def test_each_bad_edit_is_explained_and_a_revert_recovers(cluster, lone):
    nowhere = {"podTemplate": {"spec": {"nodeSelector": {"no-such": "node"}}}}
    for spec, reason, hint in [
        ({"storage": {"embedded": {"size": "1Gi"}}}, "VolumeMismatch", "10Gi or more"),
        ({"peer": {"service": {"annotations": {"two words": ""}}}}, "Rejected", "two words"),
        ({"image": "NOT/AN/IMAGE"}, "ImageUnavailable", "spec.image"),
        ({"brokers": nowhere}, "Unschedulable", "no node"),
    ]:
        assert hint in cluster.wait_reason(lone.edit(**spec), reason)["message"]
    lone.edit()
    lone.expect_its_messages()


@pytest.mark.full
@pytest.mark.lab  # which has no load balancers, and volumes that cannot grow
def test_what_the_cluster_cannot_provide_shows_in_status(cluster, lone):
    bigger = lone.edit(storage={"embedded": {"size": "20Gi"}})
    assert "resize" in cluster.wait_reason(bigger, "Rejected", "Stalled")["message"]
    cluster.wait_reason(lone.edit(peer={"service": {"type": "LoadBalancer"}}), "AwaitingLoadBalancer")
    lone.edit()
    lone.expect_its_messages()


@pytest.mark.full
def test_deleting_the_token_secret_rotates_it(cluster, lone):
    before = cluster.pod(lone.name)["metadata"]["uid"]
    cluster.kubectl("delete", *lone.child("secret", "token"), "--wait=false")

    def replaced():
        assert cluster.pod(lone.name)["metadata"]["uid"] != before

    eventually(replaced)
    cluster.apply(lone.team.topic("after"))
    cluster.wait_ready(lone.team.topic("after"))


def test_somebody_elses_service_is_not_taken_over(cluster):
    service = ["service", "squatter-control", "-n", BROKER_NAMESPACE]
    manifest = broker_cluster("squatter", federation="squatter")
    cluster.kubectl("create", "service", "clusterip", *service[1:], "--tcp=80")
    before = cluster.get(*service)
    try:
        cluster.apply(manifest)
        assert "squatter-control" in cluster.wait_reason(manifest, "NameTaken", "Stalled")["message"]
        assert cluster.get(*service) == before
    finally:
        cluster.delete(manifest, before)


def test_a_team_cannot_run_a_region_in_its_own_namespace(cluster, team):
    manifest = broker_cluster("mine", team.name)
    cluster.apply(manifest)
    assert "brokerNamespaces" in cluster.wait_reason(manifest, "NamespaceNotAllowed", "Stalled")["message"]
    assert cluster.get("statefulsets,services,secrets", "-n", team.name)["items"] == []
