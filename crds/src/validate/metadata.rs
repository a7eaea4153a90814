//! The API server's rules for `metadata`, which are built into it and so are in no definition.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::FieldError;
use super::wording::clipped;

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const WORD: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// Fields that a server sets. `kubectl get -o yaml` prints them, and its output is a valid manifest.
const SET_BY_SERVER: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Adds the fields that every object has to a definition's schema.
pub(super) fn add_to(schema: &mut Value) {
    let text = json!({"type": "string"});
    let mut fields = json!({
        "name": {"type": "string", "maxLength": 253},
        "generateName": text,
        "namespace": {"type": "string", "maxLength": 63},
        "labels": {"type": "object", "additionalProperties": text},
        "annotations": {"type": "object", "additionalProperties": text},
        "finalizers": {"type": "array", "items": text},
    });
    for field in SET_BY_SERVER {
        fields[field] = json!({"x-kubernetes-preserve-unknown-fields": true});
    }
    schema["properties"]["apiVersion"] = text.clone();
    schema["properties"]["kind"] = text;
    schema["properties"]["metadata"] = json!({"type": "object", "required": ["name"], "properties": fields});
    schema["required"] = json!(["metadata", "spec"]);
}

pub(super) fn check(metadata: &Value) -> Vec<FieldError> {
    fn whole(pattern: String) -> Regex {
        Regex::new(&format!("^({pattern})$")).expect("the pattern is valid")
    }
    static NAME: LazyLock<Regex> = LazyLock::new(|| whole(format!(r"{DNS_LABEL}(\.{DNS_LABEL})*")));
    static NAMESPACE: LazyLock<Regex> = LazyLock::new(|| whole(format!("({DNS_LABEL})?")));
    static KEY: LazyLock<Regex> = LazyLock::new(|| whole(format!(r"({DNS_LABEL}(\.{DNS_LABEL})*/)?{WORD}")));
    static VALUE: LazyLock<Regex> = LazyLock::new(|| whole(format!("({WORD})?")));
    const LABEL_RULE: &str = "use up to 63 letters, digits and -_. characters";

    let mut errors = Vec::new();
    let mut require = |field: &str, shape: &Regex, text: &str, remedy: &str| {
        if !shape.is_match(text) {
            errors.push(FieldError::new(field, format!("Kubernetes forbids \"{}\"; {remedy}", clipped(text))));
        }
    };
    let text = |field: &str| metadata[field].as_str().unwrap_or_default();
    let entries = |field: &str| {
        let entries = metadata[field].as_object().into_iter().flatten();
        entries.map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    let remedy = "use lower-case letters, digits, dashes and dots, and put any other name in spec.name or spec.region";
    require("metadata.name", &NAME, text("name"), remedy);
    require("metadata.namespace", &NAMESPACE, text("namespace"), "use lower-case letters, digits and dashes");
    for (key, value) in entries("labels") {
        require("metadata.labels", &KEY, key, LABEL_RULE);
        require("metadata.labels", &VALUE, value, LABEL_RULE);
    }
    for (key, _) in entries("annotations") {
        require("metadata.annotations", &KEY, &key.to_lowercase(), LABEL_RULE);
    }
    if entries("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        errors.push(FieldError::new("metadata.annotations", "exceed the 256 KiB that Kubernetes allows; shorten them"));
    }
    errors
}
