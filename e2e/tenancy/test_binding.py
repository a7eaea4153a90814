"""Binding needs both sides: the Tenant lists the Kubernetes namespace, and the TopicNamespace names the Tenant."""

from cluster import condition
from manifests import geminga


def test_a_team_cannot_bind_to_anothers_tenant(cluster, new_team):
    owner, stranger = new_team(), new_team()
    claim = geminga("TopicNamespace", "main", stranger.name, tenant=owner.name)
    cluster.apply(*owner.objects, stranger.namespace, claim)

    assert f"does not list namespace {stranger.name}" in cluster.wait_reason(claim, "NotAnOwner")["message"]
    assert condition(cluster.live(claim), "Stalled")["status"] == "True"
