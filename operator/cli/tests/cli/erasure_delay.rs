//! Deletions and erasing changes in one broker, driven through its control API.

use geminga_api::control::{Change, Outcome, Target};
use geminga_api::erasure::{Cause, Cut, DeletionPolicy, Pending};
use geminga_api::policies::{Policies, Retention};
use geminga_api::spec::{NamespaceSpec, Quota, TenantSpec, TopicSpec};
use geminga_testkit::{BrokerProcess, Control, SubType, eventually};
use serde_json::{Value, json};

use crate::command::BINARY;

const NAMESPACE: &str = "pay/orders";
const TOPIC: &str = "persistent://pay/orders/created";
const MADE_BY_CLIENT: &str = "persistent://pay/orders/scratch";
const DAY: u64 = 24 * 3600;

struct Rig(BrokerProcess);

impl Rig {
    async fn new(namespace: NamespaceSpec) -> Self {
        let broker = BrokerProcess::new(BINARY).with_control().start().await;
        broker.control().tenant("pay", TenantSpec::default()).await;
        broker.control().namespace(NAMESPACE, namespace).await;
        Self(broker)
    }

    async fn send(&self, topic: &str, text: &str) {
        let client = self.0.client().await;
        client.producer(topic).await.send(text).await.unwrap();
    }

    /// Every message that is stored, once the policies in force have been applied to them.
    async fn stored(&self, topic: &str) -> u64 {
        let path = topic.replace("://", "/");
        self.0.admin().put(&format!("{path}/unload"), Value::Null).await.ok();
        self.0.admin().get(&format!("{path}/internalStats")).await.ok()["numberOfEntries"].as_u64().unwrap()
    }

    async fn pending(&self) -> Vec<Pending> {
        self.0.control().region().await.tenants.remove(0).pending
    }

    async fn until_due(&self) {
        eventually("the delay to end", async || self.pending().await.iter().all(|pending| pending.is_due)).await;
    }

    async fn delete(&self, target: Target) {
        let owner = match &target {
            Target::Topic(name) => Control::owner("Topic", &name.to_string()),
            _ => Control::owner("TopicNamespace", NAMESPACE),
        };
        self.0.control().declare(Change::Delete { target, owner }).await;
    }

    async fn finish(&self, target: Target) -> Outcome {
        self.0.control().declare(Change::FinishDeletion(target)).await
    }

    async fn listed(&self) -> Value {
        self.0.admin().get("persistent/pay/orders").await.ok()
    }

    async fn refusal(&self, topic: &str) -> String {
        self.0.client().await.producer_with(topic, |_| ()).await.expect_err("it is hidden").message().to_owned()
    }
}

fn topic() -> Target {
    Target::Topic(TOPIC.parse().unwrap())
}

fn keeping(seconds: u64) -> Policies {
    Policies { retention: Some(Retention { max_age_seconds: Some(seconds), max_bytes: None }), ..Policies::default() }
}

fn namespace(delay_seconds: u64, policies: Policies) -> NamespaceSpec {
    NamespaceSpec { erasure_delay_seconds: Some(delay_seconds), policies, ..NamespaceSpec::default() }
}

fn doomed() -> TopicSpec {
    TopicSpec { deletion_policy: DeletionPolicy::Delete, subscriptions: ["s".into()].into(), ..TopicSpec::default() }
}

#[tokio::test]
async fn a_deleted_topic_stays_hidden_through_a_restart_and_comes_back_whole() {
    let mut rig = Rig::new(namespace(DAY, Policies::default())).await;
    rig.0.control().topic(TOPIC, doomed()).await;
    let client = rig.0.client().await;
    let producer = client.producer(TOPIC).await;
    let ids = producer.send_all(["acked", "awaited"]).await;
    client.subscribe(TOPIC, "s", SubType::Shared).await.ack(ids[0]).await.unwrap();

    rig.delete(topic()).await;
    producer.closed().await;
    let pending = rig.pending().await;
    assert_eq!((&pending[0].target, &pending[0].cause, pending[0].is_due), (&topic(), &Cause::Deletion, false));
    rig.0.restart().await;
    assert_eq!(rig.pending().await, pending);
    assert_eq!(rig.finish(topic()).await, Outcome::Unchanged);
    assert_eq!(rig.listed().await, json!([]));
    assert!(rig.refusal(TOPIC).await.contains("awaits erasure"));
    assert_eq!(rig.0.admin().put("persistent/pay/orders/created", Value::Null).await.status, 405);
    assert_eq!(rig.0.admin().delete("namespaces/pay/orders?force=true").await.status, 409);

    assert_eq!(rig.0.control().topic(TOPIC, doomed()).await, Outcome::Adopted);
    assert_eq!(rig.pending().await, []);
    let client = rig.0.client().await;
    let mut consumer = client.subscribe(TOPIC, "s", SubType::Shared).await;
    consumer.flow(2);
    assert_eq!(consumer.receive().await.text(), "awaited");
    assert_eq!(rig.stored(TOPIC).await, 2);
}

#[tokio::test]
async fn a_hidden_topic_may_come_back_with_more_partitions() {
    let rig = Rig::new(namespace(DAY, Policies::default())).await;
    rig.0.control().topic(TOPIC, TopicSpec { partitions: 1, ..doomed() }).await;
    rig.send(&format!("{TOPIC}-partition-0"), "kept").await;
    rig.delete(topic()).await;
    rig.0.control().topic(TOPIC, TopicSpec { partitions: 2, ..doomed() }).await;
    assert_eq!(rig.stored(&format!("{TOPIC}-partition-0")).await, 1);
}

#[tokio::test]
async fn a_deletion_that_is_due_erases_when_the_operator_says_so_and_frees_the_name() {
    let rig = Rig::new(namespace(1, keeping(DAY))).await;
    rig.0.control().topic(TOPIC, doomed()).await;
    rig.send(TOPIC, "old").await;
    rig.delete(topic()).await;
    rig.until_due().await;
    assert!(rig.0.control().region().await.tenants[0].storage_bytes > 0);

    assert_eq!(rig.finish(topic()).await, Outcome::Updated);
    let tenant = rig.0.control().region().await.tenants.remove(0);
    assert_eq!((tenant.storage_bytes, tenant.partitions, tenant.pending, tenant.orphans), (0, 0, vec![], vec![]));
    rig.send(TOPIC, "new").await;
    assert_eq!(rig.stored(TOPIC).await, 1);
}

#[tokio::test]
async fn a_release_never_hides_whatever_the_policy() {
    let rig = Rig::new(namespace(0, keeping(DAY))).await;
    rig.0.control().topic(TOPIC, doomed()).await;
    rig.0.control().declare(Change::Release { target: topic(), owner: Control::owner("Topic", TOPIC) }).await;
    rig.delete(topic()).await;
    assert_eq!(rig.finish(topic()).await, Outcome::Unchanged);
    assert_eq!(rig.listed().await, json!([TOPIC]));
}

#[tokio::test]
async fn a_namespace_takes_with_it_only_the_topics_that_never_had_a_manifest() {
    let spec = NamespaceSpec { deletion_policy: DeletionPolicy::Delete, ..namespace(1, keeping(DAY)) };
    let (rig, target) = (Rig::new(spec.clone()).await, Target::Namespace(NAMESPACE.parse().unwrap()));
    rig.0.control().topic(TOPIC, TopicSpec::default()).await;
    rig.send(TOPIC, "retained").await;
    rig.send(MADE_BY_CLIENT, "scratch").await;
    rig.delete(topic()).await;

    rig.delete(target.clone()).await;
    assert_eq!(rig.listed().await, json!([TOPIC]));
    for name in [MADE_BY_CLIENT, "persistent://pay/orders/new"] {
        assert!(rig.refusal(name).await.contains("awaits erasure"));
    }
    rig.0.control().namespace(NAMESPACE, spec).await;
    assert_eq!(rig.stored(MADE_BY_CLIENT).await, 1);

    rig.delete(target.clone()).await;
    rig.until_due().await;
    rig.finish(target.clone()).await;
    let tenant = rig.0.control().region().await.tenants.remove(0);
    assert_eq!((tenant.partitions, tenant.orphans), (1, vec![target, topic()]));
    assert_eq!(rig.stored(TOPIC).await, 1);
}

#[tokio::test]
async fn shorter_retention_outlasts_a_restart_and_acts_only_when_declared_again_after_the_delay() {
    let mut rig = Rig::new(namespace(2, keeping(DAY))).await;
    rig.send(MADE_BY_CLIENT, "precious").await;
    let harsh = namespace(0, Policies { deduplication: Some(true), ..keeping(0) });
    rig.0.control().namespace(NAMESPACE, harsh.clone()).await;
    let cuts = vec![Cut::RetentionSeconds { from: Some(DAY), to: 0 }, Cut::DelaySeconds { from: 2, to: 0 }];
    assert_eq!(rig.pending().await[0].cause, Cause::Cuts(cuts));
    assert_eq!(rig.0.admin().get("namespaces/pay/orders/deduplication").await.ok(), true);

    rig.0.restart().await;
    rig.until_due().await;
    assert_eq!(rig.stored(MADE_BY_CLIENT).await, 1);
    assert_eq!(rig.0.control().namespace(NAMESPACE, harsh).await, Outcome::Updated);
    eventually("the message to go", async || rig.stored(MADE_BY_CLIENT).await == 0).await;
    assert_eq!(rig.pending().await, []);
}

#[tokio::test]
async fn adoption_waits_but_a_new_topic_has_nothing_to_protect() {
    let rig = Rig::new(namespace(DAY, keeping(DAY))).await;
    let harsh = TopicSpec { policies: keeping(0), ..TopicSpec::default() };
    rig.send(MADE_BY_CLIENT, "precious").await;
    assert_eq!(rig.0.control().topic(MADE_BY_CLIENT, harsh.clone()).await, Outcome::Adopted);
    assert_eq!(rig.0.control().topic(TOPIC, harsh).await, Outcome::Created);
    rig.send(TOPIC, "fleeting").await;
    eventually("the new topic's message to go", async || rig.stored(TOPIC).await == 0).await;
    assert_eq!(rig.stored(MADE_BY_CLIENT).await, 1);
    assert_eq!(rig.pending().await.len(), 1);
}

#[tokio::test]
async fn a_lower_quota_refuses_producers_at_once_but_drops_nothing_within_the_delay() {
    let mut rig = Rig::new(namespace(1, Policies::default())).await;
    rig.send(TOPIC, "nobody awaits this, and no retention protects it").await;
    let tight = TenantSpec { quota: Quota { storage_bytes: Some(10), ..Quota::default() }, ..TenantSpec::default() };
    rig.0.control().tenant("pay", tight.clone()).await;
    for _ in 0..2 {
        assert!(rig.refusal(TOPIC).await.contains("storage quota"));
        assert_eq!(rig.stored(TOPIC).await, 1);
        rig.0.restart().await;
    }
    rig.until_due().await;
    rig.0.control().tenant("pay", tight).await;
    eventually("the message to make room", async || rig.stored(TOPIC).await == 0).await;
}
