"""Objects can be deleted in any order, with or without an operator, and nothing is left Terminating."""

import random
import secrets

import pytest
import yaml
from cluster import BROKER_NAMESPACE, eventually
from estate import Estate, edited
from messages import expect_exactly, numbered, send


def delete_in_shuffled_order(cluster, estate, manifests):
    order = random.sample(manifests, len(manifests))
    print("order:", [f"{it['kind']}/{it['metadata']['name']}" for it in order])
    for manifest in order:
        text = yaml.safe_dump(manifest)
        cluster.kubectl("delete", "--wait=false", "-f", "-", stdin=text)
        assert cluster.kubectl("get", "--ignore-not-found", "-o", "name", "-f", "-", stdin=text) == ""

    def only_the_lasting_children_remain():
        kinds, selector = "statefulsets,pods,services,pvc", f"geminga.io/broker-cluster={estate.name}"
        left = cluster.get(kinds, "-n", BROKER_NAMESPACE, "-l", selector)["items"]
        assert [(it["kind"], it["metadata"].get("deletionTimestamp")) for it in left] == [
            ("PersistentVolumeClaim", None)
        ]

    eventually(only_the_lasting_children_remain)


@pytest.mark.parametrize("has_operator", [True, pytest.param(False, marks=pytest.mark.full)])
def test_everything_goes_in_any_order_and_comes_back_with_its_messages(cluster, has_operator):
    estate = Estate(f"gone-{secrets.token_hex(2)}")
    manifests = [*estate.kinds, edited(estate.first_topic, "doomed", deletionPolicy="Delete")]
    cluster.apply(estate.namespace, *manifests)
    cluster.wait_ready(*manifests)
    for topic in "t", "doomed":
        send(cluster.service_url(estate.name), estate.path(topic), numbered(topic, 0, 5))

    try:
        if not has_operator:
            cluster.uninstall()
        delete_in_shuffled_order(cluster, estate, manifests)
        if not has_operator:
            cluster.delete(estate.namespace)
    finally:
        if not has_operator:
            cluster.install()

    cluster.apply(estate.namespace, *random.sample(manifests, len(manifests)))
    cluster.wait_ready(*manifests)
    for topic in "t", "doomed":
        expect_exactly(cluster.service_url(estate.name), estate.path(topic), numbered(topic, 0, 5))
    cluster.delete(*manifests)
    cluster.kubectl("delete", "namespace", estate.name, "--wait=false")
