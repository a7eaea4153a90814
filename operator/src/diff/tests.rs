use geminga_crds::TenantStatus;

use super::*;
use crate::fixtures::{item, owner};

fn objects(specs: &[(&str, &str)]) -> Objects {
    specs.iter().map(|(id, spec)| (owner(id), item(id, spec).object.unwrap())).collect()
}

fn live() -> Objects {
    let mut live = objects(&[
        ("Tenant pay", "quotaPerRegion: {storage: 5Gi}"),
        ("TopicNamespace team/orders", "tenant: pay, erasureDelay: 48h, policies: {retention: {maxAge: 7d}}"),
        ("Topic team/audit", "topicNamespace: orders, policies: {retention: {maxAge: 30d}}"),
        ("Topic team/scratch", "topicNamespace: orders, deletionPolicy: Delete"),
    ]);
    let Some(Object::Tenant(tenant)) = live.get_mut(&owner("Tenant pay")) else { unreachable!() };
    tenant.status = Some(TenantStatus { orphans: vec!["persistent://pay/orders/old".into()], ..Default::default() });
    live
}

fn shown(files: &[(&str, &str)], prune: bool) -> String {
    compare(&live(), &objects(files), prune).iter().map(ToString::to_string).collect()
}

#[test]
fn another_spelling_or_a_default_written_out_is_no_difference() {
    let same = "tenant: pay, erasureDelay: 2d, deletionPolicy: Retain, policies: {retention: {maxAge: 1w}}";
    assert_eq!(shown(&[("TopicNamespace team/orders", same)], false), "");
}

#[test]
fn each_way_to_erase_is_marked_and_nothing_else_is() {
    let files = [
        ("Tenant pay", "quotaPerRegion: {storage: 5Mi}"),
        ("TopicNamespace team/orders", "tenant: pay, erasureDelay: 1m, policies: {retention: {maxAge: 7m}}"),
        ("Topic team/audit", "topicNamespace: orders"),
        ("Topic team/fresh", "topicNamespace: orders, policies: {retention: {maxAge: 8d}}"),
        ("Topic team/old", "topicNamespace: orders"),
        ("Topic team/short", "topicNamespace: orders, policies: {retention: {maxAge: 7d}, messageTTL: 1h}"),
    ];
    insta::assert_snapshot!(shown(&files, true));
}

#[test]
fn only_objects_that_say_delete_erase_when_pruned() {
    let differences = compare(&live(), &Objects::new(), true);
    assert_eq!(differences.len(), 4);
    let erasing: Vec<_> = differences.iter().filter(|it| it.erasure.is_some()).map(|it| it.id.to_string()).collect();
    assert_eq!(erasing, ["Topic team/scratch"]);
}
