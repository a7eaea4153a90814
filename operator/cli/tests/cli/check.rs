use std::fs;

use geminga_crds::manifests;

use crate::command::{Ended, geminga, geminga_with_input, manifest, repository};

async fn check_beside_the_example(more: String) -> Ended {
    geminga_with_input(&["check", "examples/two-regions", "-"], more).await
}

#[tokio::test]
async fn every_example_passes() {
    let mut checked = 0;
    for entry in fs::read_dir(repository().join("examples")).unwrap() {
        let path = entry.unwrap().path();
        let sources = manifests::read(std::slice::from_ref(&path));
        if path.is_dir() && sources.iter().any(|source| source.text.as_ref().unwrap().contains("geminga.io/")) {
            assert!(geminga(&["check", "--strict", path.to_str().unwrap()]).await.success().starts_with("ok: "));
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[tokio::test]
async fn a_clean_check_says_what_it_read() {
    let report = geminga(&["check", "examples/two-regions"]).await.success();
    assert_eq!(report, "ok: 7 objects; skipped 2 of other kinds\n");
}

#[tokio::test]
async fn a_mistake_is_named_by_file_object_and_field_and_not_repeated_by_children() {
    let namespace = manifest("TopicNamespace", "refunds", "tenant: payments, policies: {messageTTL: 1 day}");
    let ended = check_beside_the_example(namespace + &manifest("Topic", "a", "topicNamespace: refunds")).await;
    assert_eq!(
        ended.failure(&["1 error and 0 warnings"]),
        "error: <stdin>:2: TopicNamespace team-pay/refunds: spec.policies.messageTTL: is not a duration; \
         write whole numbers with s, m, h, d or w, such as 90s, 1h30m or 7d, or write Unlimited\n"
    );
}

#[tokio::test]
async fn what_only_the_operator_or_broker_would_refuse_is_an_error() {
    let stranger = manifest("Tenant", "other", "") + &manifest("TopicNamespace", "a", "tenant: other");
    for (more, wanted) in [
        (stranger, "spec.tenant: Tenant other does not list namespace team-pay"),
        (manifest("Topic", "twin", "topicNamespace: orders, name: created"), "also declares"),
        (manifest("Topic", "a", "topicNamespace: orders, schema: {type: Avro, definition: '{'}"), "spec.schema: "),
    ] {
        let report = check_beside_the_example(more).await.failure(&["1 error"]);
        assert!(report.contains(wanted), "{report}");
    }
}

#[tokio::test]
async fn a_parent_that_may_live_elsewhere_is_a_warning_unless_strict() {
    let topics = "examples/two-regions/3-topics.yaml";
    let report = geminga(&["check", topics]).await.success();
    assert!(report.starts_with("warning: ") && report.contains("Tenant payments does not exist"), "{report}");
    assert!(report.ends_with("ok: 3 objects, 1 warning\n"), "{report}");
    geminga(&["check", "--strict", topics]).await.failure(&["0 errors and 1 warning"]);
}

#[tokio::test]
async fn nothing_to_check_is_a_failure() {
    geminga(&["check", "-"]).await.failure(&["found no Geminga objects"]);
    let report = geminga(&["check", "no/such/folder"]).await.failure(&["1 error"]);
    assert!(report.starts_with("error: no/such/folder: cannot be read"), "{report}");
}
