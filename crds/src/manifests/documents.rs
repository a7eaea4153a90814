//! Splits a file into documents, reading YAML as kubectl does: with merge keys, and with YAML 1.1's booleans.

use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{MAX_FILE_BYTES, Place, Problem, Source};

const MAX_DOCUMENTS: usize = 200_000;
const MAX_DEPTH: usize = 64;
/// Counted after aliases are expanded.
const MAX_NODES: usize = 5_000_000;
const MAX_ALIASES: usize = 200_000;

/// Leaves out empty documents, and puts a `List`'s items in its place.
pub(super) fn split(source: &Source) -> Result<Vec<(Place, Value)>, Box<Problem>> {
    let problem = |line, message: String| Box::new(Problem::in_file(&source.name, line, message));
    let text = source.text.as_ref().map_err(|message| problem(None, message.clone()))?;
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_documents: MAX_DOCUMENTS,
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: 2 * MAX_FILE_BYTES,
            max_aliases: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed: Vec<Spanned<Value>> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        problem(error.location().map(|location| location.line()), format!("cannot be read as YAML: {message}"))
    })?;

    let mut documents = Vec::new();
    for Spanned { mut value, referenced, .. } in parsed {
        let place = Place { file: source.name.clone(), line: Some(referenced.line()) };
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match value.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => documents.extend(items.into_iter().map(|item| (place.clone(), item))),
            Some(Value::Null) => {}
            Some(_) => return Err(problem(place.line, "items: must be a list; put a dash before each".to_owned())),
            None => documents.push((place, value)),
        }
    }
    Ok(documents)
}
