//! Whether one Avro schema can read what another wrote, as Avro's Java validator decides it.
//!
//! That differs from the specification in ways that applications depend on: a record may change its name, an enum
//! may gain and lose symbols, and aliases and logical types play no part.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::ptr;

use apache_avro::Schema;
use apache_avro::schema::{Name, RecordSchema, SchemaKind};

use super::normalize::HAS_DEFAULT;

/// Named types can chain far deeper than their JSON nests.
const MAX_DEPTH: usize = 200;
/// Matching the records of two unions by shape can take exponential time.
const MAX_STEPS: usize = 500_000;

pub fn can_read(reader: &Schema, writer: &Schema) -> Result<(), String> {
    let mut resolver = Resolver::default();
    collect_names(reader, &mut resolver.reader_names);
    collect_names(writer, &mut resolver.writer_names);
    resolver.check(reader, writer, 0).map_err(|mismatch| mismatch.to_string())
}

type Names<'a> = HashMap<&'a Name, &'a Schema>;
type RecordPair = (*const RecordSchema, *const RecordSchema);

#[derive(Default)]
struct Resolver<'a> {
    reader_names: Names<'a>,
    writer_names: Names<'a>,
    /// Pairs that match or are being compared. Taking the latter to match is what ends recursion.
    assumed: HashSet<RecordPair>,
    /// The same in order, to take back what was concluded inside an attempt that failed.
    trail: Vec<RecordPair>,
    steps: usize,
}

impl<'a> Resolver<'a> {
    fn check(&mut self, reader: &'a Schema, writer: &'a Schema, depth: usize) -> Result<(), Mismatch<'a>> {
        self.spend(1)?;
        if depth > MAX_DEPTH {
            return Err(Cause::TooComplex.into());
        }
        let (reader, writer) = (follow(reader, &self.reader_names), follow(writer, &self.writer_names));
        match (reader, writer) {
            (_, Schema::Union(union)) => {
                union.variants().iter().try_for_each(|branch| self.check(reader, branch, depth + 1))
            }
            (Schema::Union(union), _) => {
                let mut outcome = Err(Cause::Types { reader, writer }.into());
                for branch in self.candidates(union.variants(), writer)? {
                    let mark = self.trail.len();
                    outcome = self.check(branch, writer, depth + 1);
                    if outcome.is_ok() {
                        break;
                    }
                    for pair in self.trail.drain(mark..) {
                        self.assumed.remove(&pair);
                    }
                }
                outcome
            }
            (Schema::Record(reader), Schema::Record(writer)) => self.check_fields(reader, writer, depth),
            (Schema::Array(reader), Schema::Array(writer)) => self.check(&reader.items, &writer.items, depth + 1),
            (Schema::Map(reader), Schema::Map(writer)) => self.check(&reader.types, &writer.types, depth + 1),
            _ if reads_leaf(reader, writer) => Ok(()),
            _ => Err(Cause::Types { reader, writer }.into()),
        }
    }

    fn check_fields(
        &mut self,
        reader: &'a RecordSchema,
        writer: &'a RecordSchema,
        depth: usize,
    ) -> Result<(), Mismatch<'a>> {
        let pair = (ptr::from_ref(reader), ptr::from_ref(writer));
        if !self.assumed.insert(pair) {
            return Ok(());
        }
        self.trail.push(pair);
        self.spend(reader.fields.len())?;
        for field in &reader.fields {
            let outcome = match writer.lookup.get(&field.name) {
                Some(&index) => self.check(&field.schema, &writer.fields[index].schema, depth + 1),
                None if field.custom_attributes.contains_key(HAS_DEFAULT) => Ok(()),
                None => Err(Cause::NoDefault.into()),
            };
            if let Err(mut mismatch) = outcome {
                mismatch.path.push(&field.name);
                return Err(mismatch);
            }
        }
        Ok(())
    }

    /// The branches of a reader's union that might take `writer`. One with its full name is the only choice.
    fn candidates(&mut self, branches: &'a [Schema], writer: &Schema) -> Result<Vec<&'a Schema>, Mismatch<'a>> {
        self.spend(branches.len() / 8)?;
        let is_namesake = |branch: &&Schema| branch.name().is_some() && branch.name() == writer.name();
        if let Some(branch) = branches.iter().find(is_namesake) {
            return Ok(vec![branch]);
        }
        self.spend(branches.len())?;
        let branches = branches.iter().map(|branch| follow(branch, &self.reader_names));
        Ok(branches
            .filter(|branch| discriminant(*branch) == discriminant(writer) || reads_leaf(branch, writer))
            .collect())
    }

    fn spend(&mut self, steps: usize) -> Result<(), Mismatch<'a>> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(Cause::TooComplex.into()) } else { Ok(()) }
    }
}

fn reads_leaf(reader: &Schema, writer: &Schema) -> bool {
    use Schema::*;

    match (reader, writer) {
        (Enum(reader), Enum(writer)) => reader.name.name() == writer.name.name(),
        (Fixed(reader), Fixed(writer)) => reader.name.name() == writer.name.name() && reader.size == writer.size,
        (Null, Null)
        | (Boolean, Boolean)
        | (Int, Int)
        | (Long, Int | Long)
        | (Float, Int | Long | Float)
        | (Double, Int | Long | Float | Double)
        | (Bytes | String, Bytes | String) => true,
        _ => false,
    }
}

fn collect_names<'a>(schema: &'a Schema, names: &mut Names<'a>) {
    match schema {
        Schema::Ref { .. } => return,
        Schema::Record(record) => record.fields.iter().for_each(|field| collect_names(&field.schema, names)),
        Schema::Union(union) => union.variants().iter().for_each(|branch| collect_names(branch, names)),
        Schema::Array(array) => collect_names(&array.items, names),
        Schema::Map(map) => collect_names(&map.types, names),
        _ => {}
    }
    names.extend(schema.name().map(|name| (name, schema)));
}

fn follow<'a>(schema: &'a Schema, names: &Names<'a>) -> &'a Schema {
    match schema {
        Schema::Ref { name } => names.get(name).copied().unwrap_or(schema),
        _ => schema,
    }
}

struct Mismatch<'a> {
    /// Field names, innermost first.
    path: Vec<&'a str>,
    cause: Cause<'a>,
}

enum Cause<'a> {
    Types { reader: &'a Schema, writer: &'a Schema },
    NoDefault,
    TooComplex,
}

impl<'a> From<Cause<'a>> for Mismatch<'a> {
    fn from(cause: Cause<'a>) -> Self {
        Self { path: Vec::new(), cause }
    }
}

impl std::fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = self.path.iter().rev().copied().collect::<Vec<_>>().join(".");
        match self.cause {
            Cause::TooComplex => write!(f, "the two are too intricate to compare"),
            Cause::NoDefault => write!(f, "field {path} is not in the data and has no default"),
            Cause::Types { reader, writer } => {
                let place = if path.is_empty() { String::new() } else { format!("in field {path}, ") };
                write!(f, "{place}{} cannot be read as {}", describe(writer), describe(reader))
            }
        }
    }
}

fn describe(schema: &Schema) -> String {
    let kind = format!("{:?}", SchemaKind::from(schema)).to_lowercase();
    match schema {
        Schema::Union(union) => union.variants().iter().map(describe).collect::<Vec<_>>().join(" or "),
        Schema::Ref { name } => name.name().to_owned(),
        Schema::Fixed(fixed) => format!("fixed {} of {} bytes", fixed.name.name(), fixed.size),
        _ => schema.name().map_or(kind.clone(), |name| format!("{kind} {}", name.name())),
    }
}
