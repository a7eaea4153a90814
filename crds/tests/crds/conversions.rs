//! What the broker is told for a manifest.

use geminga_crds::{Object, Topic};
use kube::core::DeserializeGuard;
use serde_json::json;

use crate::{in_repository, parse};

fn good(name: &str) -> Object {
    let text = std::fs::read_to_string(in_repository(&format!("crds/testdata/good/{name}.yaml"))).unwrap();
    parse(&text).objects.pop_first().unwrap().1.object
}

#[test]
fn every_field_of_a_namespace_reaches_the_broker() {
    let Object::TopicNamespace(namespace) = good("namespace-full") else { panic!() };
    let wanted = json!({
        "replication": {"mode": "ActiveActive", "regions": ["eu", "us"]},
        "rates": {
            "publish": {"bytesPerSecond": null, "messagesPerSecond": 9},
            "dispatch": {"bytesPerSecond": 1000, "messagesPerSecond": null},
        },
        "erasureDelaySeconds": 3600,
        "deletionPolicy": "Delete",
        "policies": {
            "deduplication": true,
            "retention": {"maxAgeSeconds": 604_800, "maxBytes": 10_u64 << 30},
            "messageTtlSeconds": 86_400,
            "backlogSizeQuota": {"limit": 1 << 30, "whenFull": "DropOldest"},
            "backlogAgeQuota": {"limit": 5400, "whenFull": "DropOldest"},
            "maxUnackedPerConsumer": 500,
            "publishRate": {"bytesPerSecond": 1_000_000, "messagesPerSecond": 100},
            "compactionThresholdBytes": 100 << 20,
            "schemaCompatibility": "BackwardTransitive",
            "schemaAutoUpdate": false,
            "schemaRequired": true,
            "autoCreate": {"allow": true, "partitions": 4},
        },
    });
    assert_eq!(json!(namespace.spec.to_api()), wanted);
}

#[test]
fn unlimited_on_a_topic_overrides_its_namespace() {
    let Object::Topic(topic) = good("topic-full") else { panic!() };
    let spec = json!(topic.spec.to_api());
    let wanted = json!({
        "retention": {"maxAgeSeconds": null, "maxBytes": null},
        "messageTtlSeconds": 0,
        "compactionThresholdBytes": 0,
    });
    assert_eq!(spec["policies"], wanted);
    assert_eq!((&spec["partitions"], &spec["schema"]["type"]), (&json!(6), &json!("AVRO")));
    assert_eq!(
        (&spec["rates"]["dispatch"]["messagesPerSecond"], &spec["deletionPolicy"]),
        (&json!(5), &json!("Delete"))
    );
    assert_eq!(spec["subscriptions"], json!(["Fraud checks", "billing"]));
}

#[test]
fn spec_name_replaces_the_object_name_at_every_level() {
    let (Object::Tenant(tenant), Object::TopicNamespace(namespace), Object::Topic(topic)) =
        (good("tenant-full"), good("namespace-full"), good("topic-full"))
    else {
        panic!()
    };
    let name = topic.pulsar_name(&namespace.pulsar_name(&tenant).unwrap()).unwrap();
    assert_eq!(name.to_string(), "persistent://Pay_Ments/Orders_V2/Order Créé");
    let quota = json!({
        "storageBytes": 500_u64 << 30,
        "publish": {"bytesPerSecond": 1_048_576, "messagesPerSecond": 20_000},
        "dispatch": {"bytesPerSecond": 2 << 20, "messagesPerSecond": null},
        "partitions": 2000,
        "connections": 5000,
    });
    let wanted = json!({"regions": ["eu", "us"], "owners": ["team-fraud", "team-pay"], "quota": quota});
    assert_eq!(json!(tenant.spec.to_api()), wanted);
}

#[test]
fn a_region_sees_every_other_as_a_peer() {
    let Object::Federation(federation) = good("federation-full") else { panic!() };
    let seen = federation.spec.to_api("eu").unwrap();
    let addresses: Vec<_> = seen.peers.iter().map(|peer| (peer.id, peer.address.as_deref())).collect();
    assert_eq!((seen.region_id, addresses), (1, vec![(2, Some("[2001:db8::1]:6652")), (31, None)]));
    assert_eq!(federation.spec.to_api("mars"), None);
}

#[test]
fn a_malformed_object_fails_alone_in_a_list() {
    let topic = |name: &str, spec| json!({"apiVersion": "geminga.io/v1alpha1", "kind": "Topic", "metadata": {"name": name}, "spec": spec});
    let list = json!([
        topic("good", json!({"topicNamespace": "a", "policies": {"compactionThreshold": 1024}})),
        topic("newer", json!({"topicNamespace": "a", "erasureDelay": "1h"})),
        topic("garbled", json!({"topicNamespace": "a", "policies": {"messageTTL": "soon"}})),
    ]);
    let list: Vec<DeserializeGuard<Topic>> = serde_json::from_value(list).unwrap();
    let errors: Vec<_> = list.iter().map(|item| item.0.as_ref().err().map(|invalid| &invalid.error)).collect();
    assert_eq!(errors[0], None);
    assert!(errors[1].unwrap().contains("erasureDelay") && errors[2].unwrap().contains("not a duration"), "{errors:?}");
}
