"""One object of every kind, in a federation of its own, so that a test may break or delete any of them."""

from manifests import Team, broker_cluster, geminga


class Estate(Team):
    def __init__(self, name):
        super().__init__(name, federation=name, regions=[name])
        self.federation = geminga("Federation", name, regions=[{"name": name, "id": 1}])
        self.broker_cluster = broker_cluster(name, federation=name)
        self.first_topic = self.topic("t")
        self.grant = geminga(
            "Grant",
            "guest",
            name,
            topicNamespace="main",
            topics=[{"name": "t"}],
            actions=["Produce"],
            subjects=[{"kind": "Role", "name": "guest"}],
        )
        self.kinds = [
            self.federation,
            self.broker_cluster,
            self.tenant,
            self.topic_namespace,
            self.first_topic,
            self.grant,
        ]


def edited(manifest, name=None, namespace=None, /, **spec):
    metadata = manifest["metadata"] | {key: it for key, it in {"name": name, "namespace": namespace}.items() if it}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | spec}
