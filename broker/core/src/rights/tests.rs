use geminga_api::access::Pattern;

use super::*;

fn account(namespace: &str, name: &str) -> Principal {
    let subject = Subject::ServiceAccount { namespace: namespace.into(), name: name.into() };
    Principal { subject, regions: ["eu".into()].into(), is_administrator: false }
}

fn role(issuer: Option<&str>, name: &str) -> Principal {
    Principal { subject: Subject::Role { issuer: issuer.map(Into::into), name: name.into() }, ..account("", "") }
}

fn topic(name: &str) -> TopicName {
    format!("pay/orders/{name}").parse().unwrap()
}

fn consume(name: &str, subscription: &str) -> Need {
    Need::Consume(topic(name), Some(subscription.into()))
}

fn grant(to: &Principal, subscriptions: &[&str]) -> GrantSpec {
    GrantSpec {
        topics: vec![Pattern::Name("created".into()), Pattern::Prefix("refund-".into())],
        actions: [Action::Consume].into(),
        subscriptions: subscriptions.iter().map(|prefix| Pattern::Prefix((*prefix).into())).collect(),
        subjects: [to.subject.clone()].into(),
    }
}

fn check(principal: &Principal, need: &Need, grants: Vec<(&str, &GrantSpec)>) -> bool {
    let owners = ["team-pay".into(), "team-sibling".into()].into();
    let tenant = TenantSpec { regions: ["eu".into()].into(), owners, ..Default::default() };
    let admin_roles = ["boss".into()].into();
    let facts =
        Facts { tenant: &tenant, admin_roles: &admin_roles, claimant: Some("team-pay"), grants, permissions: vec![] };
    allows(principal, need, Some(&facts))
}

#[test]
fn only_the_claiming_namespaces_ordinary_accounts_own_a_namespace() {
    let need = Need::NamespaceOwner("pay/orders".parse().unwrap());
    let elsewhere = Principal { regions: ["us".into()].into(), ..account("team-pay", "app") };
    for (principal, expected) in [
        (account("team-pay", "app"), true),
        (account("team-sibling", "app"), false),
        (account("team-pay", "geminga-worker-search"), false),
        (elsewhere, false),
        (role(None, "system:serviceaccount:team-pay:app"), false),
        (role(None, "boss"), true),
        (role(Some("corp"), "boss"), false),
    ] {
        assert_eq!(check(&principal, &need, vec![]), expected, "{principal:?}");
        assert!(!check(&principal, &Need::Administrator, vec![]));
        assert!(!allows(&principal, &need, None));
    }
}

#[test]
fn a_grant_reaches_its_topics_its_subscriptions_and_their_retry_topics_only() {
    let scorer = account("team-fraud", "scorer");
    let grant = grant(&scorer, &["fraud-"]);
    for (need, expected) in [
        (consume("created", "fraud-1"), true),
        (consume("created-partition-3", "fraud-1"), true),
        (consume("refund-eu", "fraud-1"), true),
        (consume("created", "billing"), false),
        (consume("created-eu", "fraud-1"), false),
        (Need::Read(topic("created"), "reader-1f".into()), true),
        (Need::Read(topic("created"), "billing".into()), false),
        (Need::Produce(topic("created")), false),
        (Need::Produce(topic("created-fraud-1-DLQ")), true),
        (Need::Produce(topic("created-partition-0-fraud-1-RETRY")), true),
        (consume("created-fraud-1-RETRY", "fraud-1"), true),
        (consume("created-billing-DLQ", "fraud-1"), false),
        (Need::Produce(topic("paid-fraud-1-DLQ")), false),
        (Need::LookUp(topic("fraud-1-RETRY")), true),
        (Need::Produce(topic("fraud-1-RETRY")), false),
        (Need::LookUp(topic("paid")), false),
        (Need::List("pay/orders".parse().unwrap()), true),
        (Need::NamespaceOwner("pay/orders".parse().unwrap()), false),
    ] {
        assert_eq!(check(&scorer, &need, vec![("team-pay", &grant)]), expected, "{need}");
        assert!(!check(&scorer, &need, vec![("team-sibling", &grant)]), "{need}, granted by one who does not own it");
        assert!(!check(&account("team-fraud", "other"), &need, vec![("team-pay", &grant)]));
    }
}

#[test]
fn another_namespaces_account_consumes_nothing_unless_subscriptions_are_named() {
    for (principal, expected) in [(account("team-fraud", "scorer"), false), (role(Some("corp"), "batch"), true)] {
        let grant = grant(&principal, &[]);
        for need in [consume("created", "any"), Need::Read(topic("created"), "reader-1".into())] {
            assert_eq!(check(&principal, &need, vec![("team-pay", &grant)]), expected);
        }
    }
}
