"""Removing an object keeps its messages, and applying it again brings them back."""

from cluster import eventually
from messages import expect_exactly, numbered, send


def wait_for_orphans(cluster, team, names):
    def listed():
        assert cluster.live(team.tenant)["status"].get("orphans", []) == names

    eventually(listed)


def test_a_deleted_topic_keeps_its_messages(cluster, regions, team):
    send(regions["eu"], team.path("t"), numbered("eu", 0, 20))
    cluster.delete(team.topic("t"))
    wait_for_orphans(cluster, team, [team.path("t")])

    cluster.apply(team.topic("t"))
    cluster.wait_ready(team.topic("t"))
    wait_for_orphans(cluster, team, [])
    expect_exactly(regions["eu"], team.path("t"), numbered("eu", 0, 20))


def test_a_teams_whole_folder_can_be_pruned_and_restored(cluster, regions, team):
    send(regions["eu"], team.path("t"), numbered("eu", 0, 20))
    cluster.delete(team.topic_namespace, team.topic("t"))
    wait_for_orphans(cluster, team, sorted([f"{team.name}/main", team.path("t")]))
    cluster.delete(team.tenant)

    cluster.apply(*team.objects, team.topic("t"))
    cluster.wait_ready(*team.objects, team.topic("t"))
    expect_exactly(regions["eu"], team.path("t"), numbered("eu", 0, 20))
