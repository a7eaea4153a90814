use geminga_api::control::{Refusal, Target, TenantState};
use geminga_api::erasure::{Cause, Pending};

use super::*;
use crate::fixtures::{FakeBroker, OPEN, item, owner, plan, two_regions};
use crate::plan::{Inventory, Item, claim_of};

const EVERYTHING: [&str; 5] = ["federation", "trust", "Tenant pay", "TopicNamespace team/orders", "Topic team/created"];
const NOTHING: [&str; 0] = [];
const RELEASE_CREATED: &str = "release topic persistent://pay/orders/created";
const DELETE_CREATED: &str = "delete topic persistent://pay/orders/created";

struct Rig {
    inventory: Inventory,
    broker: FakeBroker,
    sync: RegionSync,
    region: &'static str,
}

impl Rig {
    fn new(region: &'static str) -> Self {
        Self { inventory: two_regions(), broker: FakeBroker::new(region), sync: RegionSync::default(), region }
    }

    async fn converged() -> Self {
        let mut rig = Self::new("eu");
        assert_eq!(rig.sent().await, EVERYTHING);
        rig
    }

    async fn report(&mut self) -> RegionReport {
        let cluster = owner(&format!("BrokerCluster mq/{}", self.region));
        self.sync.sync(&self.broker, &plan(&self.inventory).regions[&cluster]).await
    }

    /// What one sync sends.
    async fn sent(&mut self) -> Vec<String> {
        self.broker.with(|fake| fake.received.clear());
        self.report().await;
        let describe = |change: &Change| match change {
            Change::Federation(_) => "federation".to_owned(),
            Change::Trust(_) => "trust".to_owned(),
            Change::Release { target, .. } => format!("release {target}"),
            Change::Delete { target, .. } => format!("delete {target}"),
            Change::FinishDeletion(target) => format!("erase {target}"),
            claim => claim_of(claim).unwrap().owner.to_string(),
        };
        self.broker.with(|fake| fake.received.iter().map(describe).collect())
    }
}

#[tokio::test]
async fn only_what_changed_is_sent_again() {
    let mut rig = Rig::converged().await;
    assert_eq!(rig.sent().await, NOTHING);
    rig.inventory.insert(item("Topic team/created", "topicNamespace: orders, partitions: 3"));
    assert_eq!(rig.sent().await, ["Topic team/created"]);
}

#[tokio::test]
async fn a_new_revision_brings_everything_again() {
    let mut rig = Rig::converged().await;
    rig.broker.with(|fake| fake.state.revision = "2".into());
    assert_eq!(rig.sent().await, EVERYTHING);
    assert_eq!(rig.sent().await, NOTHING);
}

#[tokio::test]
async fn a_revert_after_a_lost_answer_still_reaches_the_broker() {
    let mut rig = Rig::converged().await;
    rig.inventory.insert(item("Tenant pay", "owners: [{namespace: team}], quotaPerRegion: {storage: 1}"));
    rig.broker.with(|fake| fake.mute = true);
    assert_eq!(rig.sent().await, ["Tenant pay"]);
    rig.broker.with(|fake| fake.mute = false);
    rig.inventory = two_regions();
    assert_eq!(rig.sent().await, EVERYTHING);
}

#[tokio::test]
async fn a_deleted_object_is_released_and_claims_its_target_when_it_returns() {
    let mut rig = Rig::converged().await;
    rig.inventory.remove(&owner("Topic team/created"));
    assert_eq!(rig.sent().await, [RELEASE_CREATED]);
    assert_eq!(rig.sent().await, NOTHING);
    rig.inventory = two_regions();
    assert_eq!(rig.sent().await, ["Topic team/created"]);
}

#[tokio::test]
async fn a_new_operator_reports_what_was_deleted_in_its_absence() {
    let mut rig = Rig::converged().await;
    rig.sync = RegionSync::default();
    rig.inventory = two_regions().iter().filter(|it| it.owner.kind != "Topic").map(|it| Item::clone(it)).collect();
    assert_eq!(rig.sent().await[0], DELETE_CREATED);
}

#[tokio::test]
async fn an_object_that_is_wrong_or_lacks_its_parent_keeps_what_it_owns() {
    for (id, spec) in [
        ("Topic team/created", "topicNamespace: orders, partitions: many"),
        ("Topic team/created", "topicNamespace: gone"),
        ("TopicNamespace team/orders", "tenant: pay, unknown: field"),
        ("TopicNamespace team/orders", "tenant: pay, replication: {mode: ActiveActive, regions: [ue]}"),
        ("Tenant pay", "owners: 7"),
    ] {
        let mut rig = Rig::converged().await;
        rig.inventory.insert(item(id, spec));
        assert_eq!(rig.sent().await, NOTHING, "{id}: {spec}");
    }
}

#[tokio::test]
async fn an_object_that_names_something_else_lets_go_of_the_old_name() {
    let mut rig = Rig::converged().await;
    rig.inventory.insert(item("Topic team/created", "topicNamespace: orders, name: other"));
    assert_eq!(rig.sent().await, [RELEASE_CREATED, "Topic team/created"]);
}

#[tokio::test]
async fn a_tenant_that_changes_hands_frees_its_names_for_the_new_owner() {
    let mut rig = Rig::converged().await;
    rig.inventory.insert(item("Tenant pay", "owners: [{namespace: heirs}]"));
    rig.inventory.insert(item("TopicNamespace heirs/orders", "tenant: pay"));
    assert_eq!(
        rig.sent().await,
        ["release namespace pay/orders", RELEASE_CREATED, "Tenant pay", "TopicNamespace heirs/orders"]
    );
}

#[tokio::test]
async fn a_second_claimant_is_refused_until_the_first_is_gone() {
    let mut rig = Rig::converged().await;
    let rival = owner("Topic team/a-rival");
    rig.inventory.insert(item("Topic team/a-rival", "topicNamespace: orders, name: created"));
    assert!(matches!(rig.report().await.answers[&rival].outcome, Outcome::Refused { reason: Refusal::Conflict, .. }));
    assert_eq!(rig.sent().await, NOTHING);
    rig.inventory.remove(&owner("Topic team/created"));
    assert_eq!(rig.report().await.answers[&rival].outcome, Outcome::Updated);
}

#[tokio::test]
async fn a_second_region_gets_nothing_before_it_has_an_id() {
    let mut rig = Rig::new("us");
    rig.inventory.remove(&owner("Federation default"));
    assert_eq!(rig.sent().await, NOTHING);
    rig.inventory = two_regions();
    assert_eq!(rig.sent().await, EVERYTHING);
}

#[tokio::test]
async fn a_region_in_use_is_not_frozen_for_want_of_a_federation() {
    let mut rig = Rig::new("us");
    rig.inventory.remove(&owner("Federation default"));
    rig.broker.with(|fake| fake.state.tenants.push(Default::default()));
    assert!(rig.sent().await.contains(&"Tenant pay".to_owned()));
}

#[tokio::test]
async fn deleting_the_federation_freezes_the_links_and_nothing_else() {
    let mut rig = Rig::new("us");
    rig.report().await;
    rig.inventory.remove(&owner("Federation default"));
    rig.inventory.insert(item("Topic team/new", "topicNamespace: orders"));
    assert_eq!(rig.sent().await, ["Topic team/new"]);
}

#[tokio::test]
async fn another_regions_broker_is_told_nothing() {
    let mut rig = Rig::new("eu");
    rig.inventory.insert(item("BrokerCluster mq/eu", &format!("region: ap, {OPEN}")));
    assert!(matches!(rig.report().await.state, Err(ControlError::WrongRegion { .. })));
    assert!(rig.broker.with(|fake| fake.received.is_empty()));
}

#[tokio::test]
async fn ten_thousand_topics_go_once_in_batches_and_then_rest() {
    let mut rig = Rig::converged().await;
    for index in 0..10_000 {
        rig.inventory.insert(item(&format!("Topic team/t{index}"), "topicNamespace: orders"));
    }
    assert_eq!(rig.sent().await.len(), 10_000);
    assert_eq!(rig.sent().await, NOTHING);
}

const DOOMED: &str = "topicNamespace: orders, deletionPolicy: Delete";

impl Rig {
    async fn with_doomed_topic() -> Self {
        let mut rig = Self::converged().await;
        rig.inventory.insert(item("Topic team/created", DOOMED));
        rig.report().await;
        rig
    }

    /// Has the broker report that an erasure of the topic `created` is due.
    fn make_due(&self, cause: Cause) {
        let target = Target::Topic("pay/orders/created".parse().unwrap());
        let pending = Pending { target, owner: owner("Topic team/created"), cause, due_seconds: 0, is_due: true };
        let tenant = TenantState { name: "pay".to_owned(), pending: vec![pending], ..TenantState::default() };
        self.broker.with(|fake| fake.state.tenants = vec![tenant]);
    }
}

#[tokio::test]
async fn only_the_deletion_of_the_object_itself_acts_on_delete() {
    let mut rig = Rig::with_doomed_topic().await;
    rig.inventory.remove(&owner("Topic team/created"));
    assert_eq!(rig.sent().await, [DELETE_CREATED]);

    for (id, spec) in [("Tenant pay", "owners: []"), ("Topic team/created", &format!("{DOOMED}, name: other"))] {
        let mut rig = Rig::with_doomed_topic().await;
        rig.inventory.insert(item(id, spec));
        assert!(rig.sent().await.contains(&RELEASE_CREATED.to_owned()), "{id}: {spec}");
    }
}

#[tokio::test]
async fn a_last_edit_to_retain_counts_although_the_broker_never_saw_it() {
    let mut rig = Rig::with_doomed_topic().await;
    rig.inventory.insert(item("Topic team/created", "topicNamespace: orders"));
    rig.inventory.remove(&owner("Topic team/created"));
    assert_eq!(rig.sent().await, [RELEASE_CREATED]);
}

#[tokio::test]
async fn a_deletion_that_is_due_goes_ahead_unless_the_object_is_back_in_any_state() {
    let mut rig = Rig::with_doomed_topic().await;
    rig.inventory.remove(&owner("Topic team/created"));
    rig.report().await;
    rig.make_due(Cause::Deletion);
    assert_eq!(rig.sent().await, ["erase topic persistent://pay/orders/created"]);
    rig.inventory.insert(item("Topic team/created", "topicNamespace: not-applied-yet"));
    assert_eq!(rig.sent().await, NOTHING);
}

#[tokio::test]
async fn a_cut_that_is_due_goes_ahead_only_while_its_object_is_sound() {
    let mut rig = Rig::converged().await;
    rig.make_due(Cause::Cuts(Vec::new()));
    assert_eq!(rig.sent().await, ["Topic team/created"]);
    rig.inventory.insert(item("Topic team/created", "topicNamespace: orders, partitions: many"));
    assert_eq!(rig.sent().await, NOTHING);
}
