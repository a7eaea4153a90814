"""Short ways to write the objects that tests apply."""

import yaml
from cluster import BROKER_NAMESPACE, ROOT

EXAMPLE = ROOT / "examples/two-regions"


def example():
    return [it for path in sorted(EXAMPLE.glob("*.yaml")) for it in yaml.safe_load_all(path.read_text())]


def geminga(kind, name, namespace=None, /, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "geminga.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def listener(name="apps", **fields):
    return {"name": name, "tls": {"mode": "Disabled"}, "authentication": {"mode": "Disabled"}, **fields}


def broker_cluster(name, namespace=BROKER_NAMESPACE, **spec):
    return geminga("BrokerCluster", name, namespace, **{"listeners": [listener()], **spec})


class Team:
    """A Kubernetes namespace and a tenant of one name, with the TopicNamespace `main`."""

    def __init__(self, name, federation="default", regions=("eu", "us")):
        self.name = name
        self.namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        self.tenant = geminga("Tenant", name, federation=federation, owners=[{"namespace": name}])
        mode = "ActiveActive" if len(regions) > 1 else "None"
        self.topic_namespace = geminga(
            "TopicNamespace",
            "main",
            name,
            tenant=name,
            replication={"mode": mode, "regions": list(regions)},
            # So that a topic works only if the operator has applied it.
            autoCreateTopics={"mode": "Deny"},
            policies={"deduplication": True},
        )
        self.objects = [self.namespace, self.tenant, self.topic_namespace]

    def topic(self, name, /, **spec):
        return geminga("Topic", name, self.name, **{"topicNamespace": "main", "subscriptions": [{"name": "s"}], **spec})

    def path(self, topic):
        return f"persistent://{self.name}/main/{topic}"
