//! The last valid set of objects, kept as an API server would keep it. No I/O.
//!
//! Invariant: an edit is taken whole or not at all, so a broken file never looks like a deletion.

use std::collections::BTreeMap;

use geminga_crds::manifests::{Manifests, Problem, Secrets, Source};
use geminga_crds::validate::Validator;
use geminga_crds::{Object, ObjectId};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(super) type Objects = BTreeMap<ObjectId, Object>;

#[derive(Default)]
pub(super) struct Declared {
    files: Manifests,
    validator: Validator,
}

impl Declared {
    /// Takes the files' new contents, or says why not and changes nothing.
    pub(super) fn update(&mut self, sources: &[Source], now: Timestamp) -> Result<Objects, Vec<Problem>> {
        let mut files = Manifests::parse(sources, &self.validator);
        files.problems.extend(sources.iter().filter(|source| self.was_emptied(source)).map(|source| {
            Problem::in_file(&source.name, None, "is empty, as if half saved; to remove its objects, delete the file")
        }));
        for (id, new) in &mut files.objects {
            let old = self.files.objects.get(id).map(|old| &old.object);
            let edited = old.filter(|old| old.to_json()["spec"] != new.object.to_json()["spec"]);
            if let Some(Err(errors)) = edited.map(|old| self.validator.admit_update(old, &new.object)) {
                let problem = |error| Problem { place: new.place.clone(), object: Some(id.clone()), error };
                files.problems.extend(errors.into_iter().map(problem));
            }
            let old = old.map(Object::metadata);
            let metadata = new.object.metadata_mut();
            metadata.generation =
                Some(old.and_then(|old| old.generation).map_or(1, |n| n + i64::from(edited.is_some())));
            metadata.creation_timestamp = old.and_then(|old| old.creation_timestamp.clone()).or(Some(Time(now)));
        }
        if !files.problems.is_empty() {
            return Err(files.problems);
        }
        self.files = files;
        Ok(self.files.objects.iter().map(|(id, declared)| (id.clone(), declared.object.clone())).collect())
    }

    /// Those of the last valid files.
    pub(super) fn secrets(&self) -> Secrets {
        self.files.secrets.clone()
    }

    /// Many editors truncate a file and then write it.
    fn was_emptied(&self, source: &Source) -> bool {
        source.text.as_deref().is_ok_and(str::is_empty)
            && self.files.objects.values().any(|declared| declared.place.file == source.name)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn file(text: &str) -> [Source; 1] {
        [Source { name: "a.yaml".to_owned(), text: Ok(text.to_owned()) }]
    }

    pub fn yaml(kind: &str, name: &str, spec: &str) -> String {
        format!(
            "---\n{{apiVersion: geminga.io/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
        )
    }

    pub fn objects(text: &str) -> Objects {
        Declared::default().update(&file(text), Timestamp::UNIX_EPOCH).unwrap()
    }

    fn topic(partitions: u32) -> String {
        yaml("Topic", "a", &format!("topicNamespace: b, partitions: {partitions}"))
    }

    fn generation(declared: &mut Declared, text: &str) -> Result<i64, String> {
        match declared.update(&file(text), Timestamp::UNIX_EPOCH) {
            Ok(objects) => Ok(objects.values().next().unwrap().metadata().generation.unwrap()),
            Err(problems) => Err(problems[0].to_string()),
        }
    }

    #[test]
    fn a_generation_rises_only_when_the_spec_changes() {
        let mut declared = Declared::default();
        assert_eq!(generation(&mut declared, &topic(1)), Ok(1));
        assert_eq!(generation(&mut declared, &format!("# a comment\n{}", topic(1))), Ok(1));
        assert_eq!(generation(&mut declared, &topic(2)), Ok(2));
    }

    #[test]
    fn a_refused_edit_is_not_what_the_next_is_compared_with() {
        let mut declared = Declared::default();
        assert_eq!(generation(&mut declared, &topic(3)), Ok(1));
        for (text, cause) in [(topic(2), "cannot shrink"), (String::new(), "half saved"), (topic(9) + "- [", "YAML")] {
            assert!(generation(&mut declared, &text).unwrap_err().contains(cause), "{cause}");
        }
        assert_eq!(generation(&mut declared, &topic(3)), Ok(1));
    }
}
