"""examples/gitops builds, passes the checks, and can be applied by each team with only the chart's role."""

import os

import yaml
from judges import GITOPS, output


def build(folder):
    return list(yaml.safe_load_all(output("kubectl", "kustomize", GITOPS / folder)))


def test_each_cluster_is_complete_and_differs_only_in_its_broker_cluster():
    eu, us = build("clusters/eu"), build("clusters/us")
    for objects in eu, us:
        output(os.environ["GEMINGA_BIN"], "check", "--strict", "-", stdin=yaml.safe_dump_all(objects))
    assert [it["kind"] for it in eu + us if it not in eu or it not in us] == ["BrokerCluster"] * 2


def test_a_team_can_apply_its_own_folder_and_nothing_else(cluster, regions):
    # The suite's two regions stand in for the example's.
    platform = [it for it in build("platform") if it["kind"] != "Federation"]
    cluster.apply(*platform)

    def kubectl_as(team, *args, stdin=None):
        return cluster.run("kubectl", "--as=somebody", f"--as-group=team-{team}", *args, stdin=stdin, check=False)

    for team in "checkout", "risk":
        applied = kubectl_as(team, "apply", "-k", GITOPS / "teams" / team)
        assert applied.returncode == 0, applied.stderr
        folder = yaml.safe_dump_all(build(f"teams/{team}"))
        ready = kubectl_as(team, "wait", "--for=condition=Ready", "--timeout=90s", "-f", "-", stdin=folder)
        assert ready.returncode == 0, ready.stderr

    forbidden = [
        ["apply", "-k", GITOPS / "teams/checkout"],
        ["patch", "tenant/risk", "--type=merge", "-p", '{"spec": {"quotaPerRegion": null}}'],
        ["patch", "topic/computed", "-n", "team-risk", "--subresource=status", "--type=merge", "-p", "{}"],
        ["get", "federations"],
        ["get", "brokerclusters", "-n", "team-risk"],
    ]
    for args in forbidden:
        assert "forbidden" in kubectl_as("risk", *args).stderr, args

    cluster.delete(*build("teams/checkout"), *build("teams/risk"))
    cluster.kubectl("delete", "--wait=false", "-f", "-", stdin=yaml.safe_dump_all(platform))
