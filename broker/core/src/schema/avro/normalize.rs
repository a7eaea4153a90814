//! Rewrites an Avro definition in one spelling: full names, bare primitives, no documentation or aliases.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

use serde_json::{Map, Value};

/// Stands in for a field's default in [`Detail::Structure`].
pub const HAS_DEFAULT: &str = "hasDefault";
const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What makes two definitions the same one: also defaults, logical types and other properties.
    Identity,
    /// What decides whether one reads the other. It leaves out defaults, which clients often get wrong.
    Structure,
}

pub fn normalize(json: &Value, detail: Detail) -> Result<Value, String> {
    Normalizer { detail, defined: HashSet::new() }.any(json, &digest(""))
}

struct Normalizer {
    detail: Detail,
    defined: HashSet<String>,
}

impl Normalizer {
    fn any(&mut self, json: &Value, namespace: &str) -> Result<Value, String> {
        match json {
            Value::String(name) => self.reference(name, namespace),
            Value::Array(branches) => branches.iter().map(|branch| self.any(branch, namespace)).collect(),
            Value::Object(object) => self.object(object, namespace),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn reference(&self, name: &str, namespace: &str) -> Result<Value, String> {
        if PRIMITIVES.contains(&name) {
            return Ok(name.into());
        }
        // Java falls back on the name with no namespace, and Python's definitions need that.
        let candidates = [full_name(name, namespace), full_name(name, &digest(""))];
        let found = candidates.into_iter().find(|candidate| self.defined.contains(candidate));
        found.map(Value::from).ok_or_else(|| format!("the type {name:?} is not defined"))
    }

    fn object(&mut self, object: &Map<String, Value>, namespace: &str) -> Result<Value, String> {
        let kind = text(object, "type")?;
        let mut out = self.properties(object);
        out.insert("type".into(), if kind == "error" { "record" } else { kind }.into());
        match kind {
            "record" | "error" => {
                let namespace = self.define(object, namespace, &mut out)?;
                let fields = list(object, "fields")?.iter().map(|field| self.field(field, &namespace));
                out.insert("fields".into(), fields.collect::<Result<_, _>>()?);
            }
            "enum" => {
                self.define(object, namespace, &mut out)?;
                let symbols = list(object, "symbols")?.iter().map(|symbol| match symbol {
                    Value::String(symbol) => Ok(escape(symbol)),
                    other => Err(format!("the symbol {other} is not a string")),
                });
                out.insert("symbols".into(), symbols.collect::<Result<_, _>>()?);
            }
            "fixed" => {
                self.define(object, namespace, &mut out)?;
                out.insert("size".into(), member(object, "size")?.clone());
            }
            "array" | "map" => {
                let key = if kind == "array" { "items" } else { "values" };
                out.insert(key.into(), self.any(member(object, key)?, namespace)?);
            }
            _ if PRIMITIVES.contains(&kind) && out.len() > 1 => {}
            _ => return self.reference(kind, namespace),
        }
        Ok(out.into())
    }

    fn field(&mut self, field: &Value, namespace: &str) -> Result<Value, String> {
        let field = field.as_object().ok_or_else(|| format!("the field {field} is not an object"))?;
        let name = text(field, "name")?;
        let kind = member(field, "type").and_then(|kind| self.any(kind, namespace));
        let mut out = self.properties(field);
        out.insert("name".into(), escape(name).into());
        out.insert("type".into(), kind.map_err(|cause| format!("in field {name}, {cause}"))?);
        if self.detail == Detail::Structure && field.contains_key("default") {
            out.insert(HAS_DEFAULT.into(), true.into());
        }
        Ok(out.into())
    }

    /// Gives `out` the type's full name, and returns the namespace that its members inherit.
    fn define(
        &mut self,
        object: &Map<String, Value>,
        outer: &str,
        out: &mut Map<String, Value>,
    ) -> Result<String, String> {
        let name = text(object, "name")?;
        let own = object.get("namespace").and_then(Value::as_str).map(digest);
        let full = full_name(name, own.as_deref().unwrap_or(outer));
        if !self.defined.insert(full.clone()) {
            return Err(format!("the type {name:?} is defined twice"));
        }
        let namespace = full.rsplit_once('.').map_or(outer, |(namespace, _)| namespace).to_owned();
        out.insert("name".into(), full.into());
        Ok(namespace)
    }

    fn properties(&self, object: &Map<String, Value>) -> Map<String, Value> {
        const NOT_PROPERTIES: [&str; 10] =
            ["type", "name", "namespace", "doc", "aliases", "fields", "symbols", "size", "items", "values"];
        let kept = object.iter().filter(|(key, value)| {
            let is_implied = *key == "order" && *value == "ascending";
            self.detail == Detail::Identity && !NOT_PROPERTIES.contains(&key.as_str()) && !is_implied
        });
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// `namespace` is already a [`digest`].
fn full_name(name: &str, namespace: &str) -> String {
    match name.rsplit_once('.') {
        Some((own, short)) => format!("{}.{}", digest(own), escape(short)),
        None => format!("{namespace}.{}", escape(name)),
    }
}

/// Stands in for a namespace, and is never stored. Java took any text for one until Avro 1.12, and a long one would
/// multiply the definition's size, since every short name is expanded.
fn digest(namespace: &str) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(namespace.as_bytes());
    format!("n{:x}", hasher.finish())
}

/// Java takes `$` and any script's letters in a name; Avro's specification does not.
fn escape(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    for c in name.chars() {
        if c == '$' || (!c.is_ascii() && c.is_alphanumeric()) {
            out.push_str(&format!("_u{:x}_", u32::from(c)));
        } else {
            out.push(c);
        }
    }
    out
}

fn member<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a Value, String> {
    object.get(key).ok_or_else(|| format!("{key:?} is missing"))
}

fn text<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a str, String> {
    member(object, key)?.as_str().ok_or_else(|| format!("{key:?} is not a string"))
}

fn list<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a Vec<Value>, String> {
    member(object, key)?.as_array().ok_or_else(|| format!("{key:?} is not a list"))
}
