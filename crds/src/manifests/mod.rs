//! From paths to validated objects: [`read`] does the I/O, and [`Manifests::parse`] the rest.
//!
//! Each file and each object fails alone, so one run reports every problem.

mod documents;
mod files;
mod secrets;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

pub use self::files::{MAX_FILE_BYTES, Source, read};
pub use self::secrets::{SecretData, Secrets};
use crate::validate::{FieldError, Validator};
use crate::{GROUP, Object, ObjectId};

/// What a set of files declares.
#[derive(Debug, Clone, Default)]
pub struct Manifests {
    /// The objects that the API server would accept.
    pub objects: BTreeMap<ObjectId, Declared>,
    pub problems: Vec<Problem>,
    /// How many documents are not Geminga's.
    pub skipped: usize,
    /// The Secrets among those.
    pub secrets: Secrets,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Declared {
    pub place: Place,
    pub object: Object,
}

/// A file, and the line on which a document starts or a syntax error lies.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: String,
    pub line: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// Prints as `file:line: Kind namespace/name: field: cause; remedy`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub place: Place,
    pub object: Option<ObjectId>,
    pub error: FieldError,
}

impl Problem {
    pub fn in_file(file: &str, line: Option<u64>, message: impl Into<String>) -> Self {
        Self { place: Place { file: file.to_owned(), line }, object: None, error: FieldError::new("", message) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{}: {object}: {}", self.place, self.error),
            None => write!(f, "{}: {}", self.place, self.error),
        }
    }
}

impl Manifests {
    pub fn parse(sources: &[Source], validator: &Validator) -> Self {
        let mut manifests = Self::default();
        for source in sources {
            match documents::split(source) {
                Ok(documents) => documents.into_iter().for_each(|(place, json)| manifests.add(place, json, validator)),
                Err(problem) => manifests.problems.push(*problem),
            }
        }
        manifests
    }

    fn add(&mut self, place: Place, document: Value, validator: &Validator) {
        if is_foreign(&document) {
            self.skipped += 1;
            self.secrets.add(&document);
            return;
        }
        let id = identify(&document, validator);
        let admitted = match id.as_ref().and_then(|id| self.objects.get(id)) {
            Some(first) => {
                Err(vec![FieldError::new("", format!("is also declared at {}; remove or rename one", first.place))])
            }
            None if document.is_object() => validator.admit(document),
            None => Err(vec![FieldError::new("", "is not a manifest; one has apiVersion, kind, metadata and spec")]),
        };
        match admitted {
            Ok(object) => drop(self.objects.insert(object.id(), Declared { place, object })),
            Err(errors) => {
                let problem = |error| Problem { place: place.clone(), object: id.clone(), error };
                self.problems.extend(errors.into_iter().map(problem));
            }
        }
    }
}

/// Whether a document is plainly something else's. One that may be ours with a slip in `apiVersion` is not.
fn is_foreign(document: &Value) -> bool {
    let Some(fields) = document.as_object() else { return false };
    let Some(api_version) = document["apiVersion"].as_str() else {
        // Such as a chart's values.yaml.
        return !["apiVersion", "kind", "metadata", "spec"].iter().any(|field| fields.contains_key(*field));
    };
    let group = api_version.split('/').next().unwrap_or_default().to_lowercase();
    let near_our_group = group.starts_with("geminga") || strsim::damerau_levenshtein(&group, GROUP) <= 2;
    // Other projects have a Topic or a Tenant too, but only in a group with a dot.
    let our_kind = document["kind"].as_str().is_some_and(|kind| Object::KINDS.contains(&kind));
    !near_our_group && (group.contains('.') || !our_kind)
}

fn identify(document: &Value, validator: &Validator) -> Option<ObjectId> {
    let printable = |text: &&str| text.len() <= 253 && !text.contains(char::is_control);
    let kind = document["kind"].as_str().filter(printable)?;
    let name = document["metadata"]["name"].as_str().filter(printable)?;
    let namespace = validator.namespace_of(kind, document["metadata"]["namespace"].as_str().filter(printable));
    Some(ObjectId { kind: kind.to_owned(), namespace, name: name.to_owned() })
}
