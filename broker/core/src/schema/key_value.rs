//! Key-value schemas: two definitions in one, with their types in the properties.
//!
//! The wire form is `[i32 size][key definition][i32 size][value definition]`. REST spells it
//! `{"key": ..., "value": ...}`, with `""` for a primitive.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use serde_json::{Value, json};

use super::{Parsed, Schema, kind_named};

const SIDES: [&str; 2] = ["key", "value"];
const MAX_DEPTH: usize = 8;

pub(super) fn parse(schema: &Schema, depth: usize) -> Result<[Parsed; 2], String> {
    if depth >= MAX_DEPTH {
        return Err(format!("key-value schemas nest more than {MAX_DEPTH} deep"));
    }
    let [key, value] = split(schema)?;
    Ok([
        key.parse_at(depth + 1).map_err(|cause| format!("in the key, {cause}"))?,
        value.parse_at(depth + 1).map_err(|cause| format!("in the value, {cause}"))?,
    ])
}

pub(super) fn from_json(text: &str) -> Result<Bytes, String> {
    let pair: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut data = Vec::new();
    for side in SIDES {
        let definition = match pair.get(side).ok_or_else(|| format!("it has no {side:?}"))? {
            primitive if primitive == "" => String::new(),
            definition => definition.to_string(),
        };
        data.put_u32(definition.len() as u32);
        data.put_slice(definition.as_bytes());
    }
    Ok(data.into())
}

pub(super) fn to_json(schema: &Schema) -> Option<String> {
    let [key, value] = split(schema).ok()?.map(|part| match serde_json::from_slice(&part.data) {
        Ok(Value::Null) | Err(_) => json!(""),
        Ok(definition) => definition,
    });
    Some(json!({"key": key, "value": value}).to_string())
}

fn split(schema: &Schema) -> Result<[Schema; 2], String> {
    let mut rest = schema.data.clone();
    let [key, value] = SIDES.map(|side| take_part(&mut rest, side, &schema.properties));
    Ok([key?, value?])
}

fn take_part(rest: &mut Bytes, side: &str, properties: &BTreeMap<String, String>) -> Result<Schema, String> {
    // C++ writes -1 for an empty definition.
    let size = rest.try_get_i32().ok().and_then(|size| if size == -1 { Some(0) } else { usize::try_from(size).ok() });
    let size =
        size.filter(|size| *size <= rest.len()).ok_or_else(|| format!("the {side}'s definition is cut short"))?;

    let property = |name| properties.get(&format!("{side}.schema.{name}")).filter(|value| !value.is_empty());
    let name = property("type").map_or("BYTES", String::as_str);
    let kind = kind_named(name).ok_or_else(|| format!("{side}.schema.type is the unknown type {name:?}"))?;
    // Only a nested pair needs these, and then their absence is reported there.
    let properties = property("properties").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    Ok(Schema { kind: kind as i32, data: rest.split_to(size), properties })
}
