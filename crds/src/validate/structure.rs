//! Checks a value against a structural schema, as the API server does under kubectl's strict field validation.
//!
//! It knows only the keywords that our definitions use. A test fails if they come to use another.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde_json::{Map, Value};

use super::FieldError;
use super::wording::{choices, clipped, nearest, wrong_type};

/// Regular expressions, each compiled once.
#[derive(Default)]
pub(super) struct Patterns(RefCell<HashMap<String, Regex>>);

impl Patterns {
    fn matches(&self, pattern: &str, text: &str) -> bool {
        let compile = || Regex::new(pattern).expect("a definition's pattern is valid");
        self.0.borrow_mut().entry(pattern.to_owned()).or_insert_with(compile).is_match(text)
    }
}

/// Also drops null fields and turns `3.0` into `3`, as happens on the way to the API server.
pub(super) fn check(schema: &Value, value: &mut Value, patterns: &Patterns) -> Vec<FieldError> {
    let mut walk = Walk { patterns, errors: Vec::new() };
    walk.value(schema, value, "");
    walk.errors
}

struct Walk<'a> {
    patterns: &'a Patterns,
    errors: Vec<FieldError>,
}

impl Walk<'_> {
    fn refuse(&mut self, path: &str, message: impl Into<String>) {
        self.errors.push(FieldError::new(path, message));
    }

    fn value(&mut self, schema: &Value, value: &mut Value, path: &str) {
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        if let Some(whole) = value.as_f64().filter(|n| value.is_f64() && n.fract() == 0.0 && n.abs() < 9e15) {
            *value = (whole as i64).into();
        }
        // Only an int-or-string has no type.
        let wanted = schema["type"].as_str().unwrap_or_default();
        match (wanted, &mut *value) {
            ("object", Value::Object(fields)) => self.object(schema, fields, path),
            ("array", Value::Array(items)) => self.array(schema, items, path),
            ("string" | "", Value::String(text)) => self.string(schema, text, path),
            ("integer" | "", Value::Number(number)) if let Some(number) = number.as_i64() => {
                self.integer(schema, number, path);
            }
            ("boolean", Value::Bool(_)) => {}
            _ => self.refuse(path, wrong_type(wanted, value)),
        }
    }

    fn object(&mut self, schema: &Value, fields: &mut Map<String, Value>, path: &str) {
        let at = |name: &str| if path.is_empty() { clipped(name) } else { format!("{path}.{}", clipped(name)) };
        let known: Vec<&str> =
            schema["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect();
        let mut misspelt = Vec::new();
        fields.retain(|name, value| {
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                Some(_) if value.is_null() => return false,
                Some(schema) => self.value(schema, value, &at(name)),
                None => {
                    misspelt.extend(nearest(name, &known));
                    self.refuse(&at(name), format!("unknown field; {}", choices(name, &known)));
                }
            }
            true
        });
        for name in strings(&schema["required"]) {
            // A misspelt field is one mistake, so it gets one message.
            if !fields.contains_key(name) && !misspelt.contains(&name) {
                self.refuse(&at(name), "is required; add it");
            }
        }
    }

    fn array(&mut self, schema: &Value, items: &mut [Value], path: &str) {
        let count = items.len() as u64;
        if let Some(max) = schema["maxItems"].as_u64().filter(|max| count > *max) {
            return self.refuse(path, format!("has {count} items; keep at most {max}"));
        }
        if let Some(min) = schema["minItems"].as_u64().filter(|min| count < *min) {
            return self.refuse(path, format!("has {count} items; list at least {min}"));
        }
        let mut seen = HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            let path = format!("{path}[{index}]");
            self.value(&schema["items"], item, &path);
            let identity = match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => item.as_str(),
                Some("map") => strings(&schema["x-kubernetes-list-map-keys"]).find_map(|key| item[key].as_str()),
                _ => None,
            };
            if let Some(identity) = identity.filter(|identity| !seen.insert((*identity).to_owned())) {
                self.refuse(&path, format!("\"{}\" is listed twice; remove or rename one", clipped(identity)));
            }
        }
    }

    fn string(&mut self, schema: &Value, text: &str, path: &str) {
        let length = text.chars().count() as u64;
        let allowed: Vec<&str> = strings(&schema["enum"]).collect();
        if !allowed.is_empty() && !allowed.contains(&text) {
            self.refuse(path, format!("\"{}\" is not supported; {}", clipped(text), choices(text, &allowed)));
        } else if let Some(max) = schema["maxLength"].as_u64().filter(|max| length > *max) {
            self.refuse(path, format!("has {length} characters; use at most {max}"));
        } else if let Some(min) = schema["minLength"].as_u64().filter(|min| length < *min) {
            self.refuse(path, format!("has {length} characters; use at least {min}"));
        } else if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| !self.patterns.matches(pattern, text))
        {
            self.refuse(path, format!("\"{}\" is not valid; make it match {pattern}", clipped(text)));
        }
    }

    fn integer(&mut self, schema: &Value, number: i64, path: &str) {
        if let Some(min) = schema["minimum"].as_f64().filter(|min| (number as f64) < *min) {
            self.refuse(path, format!("{number} is too small; use {min} or more"));
        } else if let Some(max) = schema["maximum"].as_f64().filter(|max| (number as f64) > *max) {
            self.refuse(path, format!("{number} is too large; use {max} or less"));
        }
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_use_only_keywords_that_are_checked_here() {
        const CHECKED: &str = "type properties additionalProperties required items enum pattern minimum maximum \
            minLength maxLength minItems maxItems x-kubernetes-int-or-string x-kubernetes-list-type";
        const HANDLED_ELSEWHERE: &str = "description default x-kubernetes-validations";

        fn visit(schema: &Value) {
            for (keyword, value) in schema.as_object().unwrap() {
                match keyword.as_str() {
                    "properties" => value.as_object().unwrap().values().for_each(visit),
                    "items" | "additionalProperties" => visit(value),
                    "format" => assert!(value == "int32" || value == "int64", "{value}"),
                    "x-kubernetes-list-map-keys" => assert_eq!(strings(value).count(), 1),
                    other => assert!(
                        CHECKED.split(' ').chain(HANDLED_ELSEWHERE.split(' ')).any(|known| known == other),
                        "{other} in {schema}"
                    ),
                }
            }
        }
        for definition in crate::definitions() {
            visit(&serde_json::json!(definition.spec.versions[0].schema)["openAPIV3Schema"]["properties"]["spec"]);
        }
    }
}
