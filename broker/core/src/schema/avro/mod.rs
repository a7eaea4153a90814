//! Avro definitions, which also describe JSON and plain Protobuf schemas.
//!
//! Pulsar uses Avro's Java library, and clients rely on its leniency. So a definition is normalised before
//! `apache_avro` parses it, and compared by Java's rules, not by that crate's.

mod normalize;
mod resolve;

use apache_avro::Schema;
use serde_json::Value;

use normalize::{Detail, normalize};

pub(super) struct Definition {
    identity: Value,
    structure: Schema,
}

impl Definition {
    pub fn parse(data: &[u8]) -> Result<Self, String> {
        // serde_json refuses more than 128 levels, which bounds the recursion of everything after it.
        let json: Value = serde_json::from_slice(data).map_err(|error| format!("it is not usable JSON ({error})"))?;
        let structure = Schema::parse(&normalize(&json, Detail::Structure)?).map_err(|error| error.to_string())?;
        Ok(Self { identity: normalize(&json, Detail::Identity)?, structure })
    }

    pub fn is_union(&self) -> bool {
        matches!(self.structure, Schema::Union(_))
    }

    /// Whether data written with `writer` can be read with this definition, or else why not.
    pub fn can_read(&self, writer: &Self) -> Result<(), String> {
        resolve::can_read(&self.structure, &writer.structure)
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}
