//! Applies a compatibility strategy to a topic's schema versions.

use geminga_api::schema::Compatibility;

use super::{Body, Parsed, Schema, SchemaError, clip, kind_name};

/// Whether `new` may join the versions in `earlier`, which are oldest first.
///
/// A schema that [`Schema::is_same`] as a stored one needs no check: it gets that version.
pub fn check_compatible(earlier: &[&Schema], new: &Schema, strategy: Compatibility) -> Result<(), SchemaError> {
    use Compatibility::*;

    let new = new.parse()?;
    let latest = &earlier[earlier.len().saturating_sub(1)..];
    let (versions, backward, forward) = match strategy {
        AlwaysCompatible => return Ok(()),
        AlwaysIncompatible => {
            if latest.iter().all(|old| old.parse().is_ok_and(|old| old == new)) {
                return Ok(());
            }
            return Err(incompatible("the topic takes no other schema than its own", strategy));
        }
        Backward => (latest, true, false),
        Forward => (latest, false, true),
        Full => (latest, true, true),
        BackwardTransitive => (earlier, true, false),
        ForwardTransitive => (earlier, false, true),
        FullTransitive => (earlier, true, true),
    };
    for (age, old) in versions.iter().rev().enumerate() {
        let which = if age == 0 { "the topic's latest schema" } else { "one of the topic's older schemas" };
        let refuse = |cause: String| incompatible(&cause, strategy);
        if old.kind != new.kind {
            return Err(refuse(format!(
                "this schema is {} but {which} is {}",
                kind_name(new.kind),
                kind_name(old.kind)
            )));
        }
        let old = old.parse()?;
        if backward {
            can_read(&new, &old).map_err(|why| refuse(format!("this schema cannot read data of {which}: {why}")))?;
        }
        if forward {
            can_read(&old, &new).map_err(|why| refuse(format!("{which} cannot read data of this one: {why}")))?;
        }
    }
    Ok(())
}

/// Whether a subscriber with this schema may attach to a topic that has the versions in `earlier`.
///
/// With no versions it may not; on an unused topic the caller stores the subscriber's schema instead of asking.
pub fn check_consumer(earlier: &[&Schema], consumer: &Schema, strategy: Compatibility) -> Result<(), SchemaError> {
    use Compatibility::*;

    match strategy {
        AlwaysCompatible => consumer.validate(),
        // Applications and Pulsar's own tests match on the first clause.
        _ if earlier.is_empty() => Err(SchemaError::Incompatible(
            "Topic does not have schema to check, and it is already in use; \
             subscribe without a schema, or give the topic one first"
                .to_owned(),
        )),
        Backward | Forward | ForwardTransitive | Full => check_compatible(earlier, consumer, Backward),
        // Pulsar refuses even these, which leaves such a topic with no typed consumer at all.
        AlwaysIncompatible if earlier.iter().any(|version| version.is_same(consumer)) => Ok(()),
        BackwardTransitive | FullTransitive | AlwaysIncompatible => check_compatible(earlier, consumer, strategy),
    }
}

fn can_read(reader: &Parsed, writer: &Parsed) -> Result<(), String> {
    if reader.kind != writer.kind {
        return Err(format!("{} cannot be read as {}", kind_name(writer.kind), kind_name(reader.kind)));
    }
    match (&reader.body, &writer.body) {
        (Body::Avro(reader), Body::Avro(writer)) => reader.can_read(writer),
        (Body::JsonSchema(reader), Body::JsonSchema(writer)) if reader["id"] != writer["id"] => {
            Err(format!("the id {} is not {}", writer["id"], reader["id"]))
        }
        (Body::Descriptors { root: reader, .. }, Body::Descriptors { root: writer, .. }) if reader != writer => {
            Err(format!("the root message {writer} is not {reader}"))
        }
        (Body::Pair(reader), Body::Pair(writer)) => {
            can_read(&reader[0], &writer[0]).map_err(|why| format!("in the key, {why}"))?;
            can_read(&reader[1], &writer[1]).map_err(|why| format!("in the value, {why}"))
        }
        // That includes a move between the two notations for JSON, which cannot be compared.
        _ => Ok(()),
    }
}

fn incompatible(cause: &str, strategy: Compatibility) -> SchemaError {
    SchemaError::Incompatible(format!(
        "{}; use a schema that passes the {strategy:?} check, or change the topic's compatibility strategy",
        clip(cause)
    ))
}
