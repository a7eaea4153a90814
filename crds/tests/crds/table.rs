//! The manifests in `testdata`, whose README gives their format. The end-to-end suite gives the same files to a real
//! API server.

use geminga_crds::Object;
use geminga_crds::manifests::read;
use geminga_crds::validate::Validator;

use crate::{in_repository, parse, problems};

fn cases(folder: &str) -> Vec<(String, String)> {
    let sources = read(&[in_repository("crds/testdata").join(folder)]);
    assert!(sources.len() > 3, "{folder} is all but empty");
    sources.into_iter().map(|source| (source.name, source.text.unwrap())).collect()
}

fn assert_one_expected_message(name: &str, text: &str, found: &[String]) {
    let expected = |mark| text.lines().filter_map(move |line| line.strip_prefix(mark));
    assert_eq!(expected("# expect: ").count(), 1, "{name} must say what it expects");
    assert_eq!(found.len(), 1, "{name}: {found:#?}");
    for part in expected("# expect: ").chain(expected("# offline: ")) {
        assert!(found[0].contains(part), "{name}: wanted {part:?} in {:?}", found[0]);
    }
}

#[test]
fn good_manifests_are_accepted_and_survive_a_round_trip() {
    for (name, text) in cases("good") {
        let manifests = parse(&text);
        assert_eq!(problems(&manifests), [""; 0], "{name}");
        assert!(!manifests.objects.is_empty(), "{name}");
        for (id, declared) in manifests.objects {
            assert_eq!(parse(&declared.object.to_json().to_string()).objects[&id].object, declared.object, "{name}");
        }
    }
}

#[test]
fn each_bad_manifest_gets_the_one_message_that_it_expects() {
    for (name, text) in cases("bad") {
        assert_one_expected_message(&name, &text, &problems(&parse(&text)));
    }
}

#[test]
fn updates_are_refused_only_where_they_change_what_is_fixed() {
    let validator = Validator::default();
    for (name, text) in cases("updates") {
        let version = |text| parse(text).objects.pop_first().unwrap_or_else(|| panic!("{name} is invalid")).1.object;
        let versions: Vec<Object> = text.split("\n---\n").map(version).collect();
        let errors = validator.admit_update(&versions[0], &versions[1]).err().unwrap_or_default();
        let found: Vec<_> = errors.iter().map(ToString::to_string).collect();
        match text.starts_with("# expect: ") {
            true => assert_one_expected_message(&name, &text, &found),
            false => assert_eq!(found, [""; 0], "{name}"),
        }
    }
}
