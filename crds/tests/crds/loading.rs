//! Files as editors, Git and other tools leave them.

use std::fs;

use geminga_crds::manifests::{MAX_FILE_BYTES, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parse, problems};

const TOPIC: &str = "apiVersion: geminga.io/v1alpha1\nkind: Topic\nmetadata:\n  name: a\nspec:\n  topicNamespace: b\n";
const JSON: &str = r#"{"apiVersion": "geminga.io/v1alpha1", "kind": "Topic", "metadata": {"name": "a"}, "spec": {"topicNamespace": "b"}}"#;

fn only_problem(text: &str) -> String {
    let mut found = problems(&parse(text));
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

#[test]
fn one_object_reads_the_same_in_every_form() {
    let (id, wanted) = parse(TOPIC).objects.pop_first().unwrap();
    assert_eq!(id.to_string(), "Topic default/a");
    for form in [
        TOPIC.replace('\n', "\r\n"),
        format!("\u{feff}{TOPIC}"),
        format!("---\n# nothing\n---\n\n---\n{TOPIC}---\n"),
        format!("{TOPIC}  partitions:\n  policies: null\n"),
        format!("{TOPIC}status: {{observedGeneration: 4}}\n"),
        TOPIC.replace("topicNamespace: b", "<<: {topicNamespace: b}"),
        JSON.to_owned(),
        JSON.replace(", ", ",\n\t"),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{JSON}]}}"#),
    ] {
        let manifests = parse(&form);
        assert_eq!(problems(&manifests), [""; 0], "{form}");
        assert_eq!(manifests.objects[&id].object, wanted.object, "{form}");
    }
}

#[test]
fn other_kinds_are_skipped_but_a_slip_in_api_version_is_not() {
    for foreign in ["{apiVersion: v1, kind: Namespace}", "{apiVersion: pubsub.example.com/v1, kind: Topic}", "image: x"]
    {
        let manifests = parse(foreign);
        assert_eq!((manifests.skipped, manifests.problems.len()), (1, 0), "{foreign}");
    }
    for slip in ["geminga.io/v1", "gemniga.io/v1alpha1", "geminga.com/v1alpha1", "v1alpha1", "v1", ""] {
        let problem = only_problem(&TOPIC.replace("geminga.io/v1alpha1", slip));
        assert!(problem.ends_with("write geminga.io/v1alpha1"), "{slip}: {problem}");
    }
}

#[test]
fn an_object_declared_twice_is_reported_with_both_places() {
    let again = TOPIC.replace("name: a", "name: a\n  namespace: default");
    assert_eq!(
        only_problem(&format!("{TOPIC}---\n{again}")),
        "test.yaml:8: Topic default/a: is also declared at test.yaml:1; remove or rename one"
    );
}

#[test]
fn a_bad_object_leaves_its_neighbours_alone() {
    let manifests = parse(&format!("{TOPIC}  partitons: 3\n---\n{}", TOPIC.replace("name: a", "name: c")));
    assert_eq!(manifests.objects.len(), 1);
    assert_eq!(
        problems(&manifests),
        ["test.yaml:1: Topic default/a: spec.partitons: unknown field; did you mean partitions?"]
    );
}

#[test]
fn a_syntax_error_or_repeated_field_names_its_line() {
    for ending in ["  partitions: a: b\n", "  topicNamespace: c\n"] {
        let problem = only_problem(&format!("{TOPIC}{ending}"));
        assert!(problem.starts_with("test.yaml:7: cannot be read as YAML"), "{problem}");
    }
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let levels = (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    let bomb = format!("l0: &l0 x\n{}", levels.collect::<String>());
    for text in [bomb, "[".repeat(100_000), "- ".repeat(100_000)] {
        assert!(only_problem(&text).contains("cannot be read as YAML"));
    }
}

#[test]
fn a_folder_gives_its_manifests_once_each_and_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for name in ["b.yaml", "a/z.yml", "c.JSON", "README.md", ".b.yaml.swp", ".git/x.yaml", "b.yaml~"] {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), name).unwrap();
    }
    std::os::unix::fs::symlink(root, root.join("a/loop")).unwrap();
    let sources = read(&[root.to_owned(), root.join("b.yaml")]);
    let texts: Vec<_> = sources.into_iter().map(|source| source.text.unwrap()).collect();
    assert_eq!(texts, ["a/z.yml", "b.yaml", "c.JSON"]);
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("utf-16"), b"\xff\xfea\0").unwrap();
    fs::File::create(path("huge")).unwrap().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    for (name, cause) in [("missing", "cannot be read"), ("utf-16", "is not UTF-8"), ("huge", "larger than 32 MiB")] {
        assert!(read(&[path(name)])[0].text.as_ref().unwrap_err().contains(cause), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_one_line_problems_and_no_panic(
        at in 0..TOPIC.len(),
        cut in 0..20_usize,
        junk in r#"[-:\[\]{}&*!|>'"%#\n\t a1é\x00]{0,6}"#,
    ) {
        let manifests = parse(&format!("{}{junk}{}", &TOPIC[..at], &TOPIC[(at + cut).min(TOPIC.len())..]));
        for problem in problems(&manifests) {
            prop_assert!(problem.starts_with("test.yaml") && !problem.contains(char::is_control), "{problem:?}");
        }
    }
}
