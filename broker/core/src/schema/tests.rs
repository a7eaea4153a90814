use Compatibility::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use geminga_api::schema::Compatibility;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};

use super::*;

fn schema(kind: Type, data: impl Into<Bytes>) -> Schema {
    Schema { kind: kind as i32, data: data.into(), properties: BTreeMap::new() }
}

fn avro(definition: Value) -> Schema {
    schema(Type::Avro, definition.to_string())
}

fn named(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn record(fields: Value) -> Schema {
    avro(named("Order", fields))
}

fn holding(kind: Value) -> Schema {
    record(json!([{"name": "a", "type": kind}]))
}

fn reads(reader: &Schema, writer: &Schema) -> bool {
    match check_compatible(&[writer], reader, Backward) {
        Ok(()) => true,
        Err(SchemaError::Incompatible(_)) => false,
        Err(error) => panic!("{error}"),
    }
}

fn pair(key: (&str, Value), value: (&str, Value)) -> SchemaSpec {
    SchemaSpec {
        kind: "KEY_VALUE".to_owned(),
        schema: json!({"key": key.1, "value": value.1}).to_string(),
        properties: [("key.schema.type".into(), key.0.into()), ("value.schema.type".into(), value.0.into())].into(),
    }
}

fn native(root: &str) -> Schema {
    use protobuf::{File, FileSet, MessageType};
    let line = MessageType { name: "Line".into(), nested: vec![] };
    let messages = vec![MessageType { name: "Order".into(), nested: vec![line] }];
    let set = FileSet { files: vec![File { name: "shop.proto".into(), package: "shop.v1".into(), messages }] };
    let definition = json!({
        "fileDescriptorSet": BASE64_STANDARD.encode(set.encode_to_vec()),
        "rootMessageTypeName": root,
        "rootFileDescriptorName": "shop.proto",
    });
    schema(Type::ProtobufNative, definition.to_string())
}

#[test]
fn a_schema_survives_the_wire_the_catalog_and_rest() {
    let mut original = holding(json!("int"));
    original.properties.insert("__alwaysAllowNull".into(), "true".into());
    assert_eq!(Schema::from_wire(&original.to_wire("orders")).as_ref(), Some(&original));
    assert_eq!(Schema::from_spec(&original.to_spec()).as_ref(), Ok(&original));

    let stored = json!({"kind": 1, "data": "bnVsbA==", "properties": {}});
    assert_eq!(serde_json::to_value(schema(Type::String, "null")).unwrap(), stored);
    assert_eq!(serde_json::from_value::<Schema>(stored).unwrap(), schema(Type::String, "null"));
}

#[test]
fn client_side_types_mean_no_schema() {
    for kind in [0, 21, -1, -3] {
        assert_eq!(Schema::from_wire(&pb::Schema { r#type: kind, ..Default::default() }), None);
    }
}

#[test]
fn definitions_in_the_style_of_the_official_clients_are_valid() {
    let java = json!({"type": "record", "name": "Order$Line", "namespace": "com.my-shop.2024.Outer$", "fields": [
        {"name": "this$0", "type": ["null", {"type": "string", "avro.java.string": "String"}], "default": null},
        {"name": "größe", "type": {"type": "array", "items": "int", "java-class": "java.util.List"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 0}},
        {"name": "next", "type": ["null", "Order$Line"], "default": null},
    ]});
    let python = named(
        "Order",
        json!([
            {"name": "id", "type": "int", "default": null},
            {"name": "note", "type": ["null", "string"], "default": 7},
            {"name": "first", "type": named("Line", json!([]))},
            {"name": "box", "type": {"type": "record", "name": "Box", "namespace": "depot", "fields": [
                {"name": "line", "type": "Line"},
            ]}},
        ]),
    );
    let go = json!({"name": "shop.Order", "type": "record", "fields": [{"name": "ID", "type": "int"}]});
    for definition in [java, python, go, json!({"type": "string"})] {
        for kind in [Type::Avro, Type::Json, Type::Protobuf] {
            let valid = schema(kind, definition.to_string());
            assert_eq!(check_compatible(&[&valid], &valid, Full), Ok(()), "{definition}");
        }
    }
    assert_eq!(schema(Type::String, "null").validate(), Ok(()));
    assert_eq!(schema(Type::Json, r#"{"type":"object","id":"urn:order"}"#).validate(), Ok(()));
}

#[test]
fn a_malformed_schema_is_refused_with_its_cause() {
    let twice = json!([{"name": "a", "type": "int"}, {"name": "a", "type": "int"}]);
    let cases = [
        (schema(Type::Avro, "{"), "not usable JSON"),
        (schema(Type::Json, "[".repeat(100_000)), "recursion limit"),
        (schema(Type::Avro, vec![b' '; MAX_SCHEMA_BYTES + 1]), "shorten it"),
        (holding(json!("int64")), "in field a, the type \"int64\" is not defined"),
        (holding(json!("x".repeat(2000))), "xxx..."),
        (holding(named("Order", json!([]))), "defined twice"),
        (holding(json!(["int", "int"])), "duplicate"),
        (record(twice), "field name a"),
        (avro(json!(["null", "int"])), "outermost"),
        (schema(Type::Int32, "{}"), "takes no definition"),
        (schema(Type::KeyValue, &b"\0\0\0\x09ab"[..]), "cut short"),
        (native("shop.v1.Refund"), "no message"),
        (Schema { kind: 99, ..schema(Type::String, "") }, "type 99"),
    ];
    for (bad, expected) in cases {
        let Err(SchemaError::Invalid(message)) = bad.validate() else { panic!("accepted, not {expected:?}") };
        assert!(message.contains(expected) && message.len() < 600, "{message}");
    }
    let unknown = SchemaSpec { kind: "avro".into(), schema: String::new(), properties: BTreeMap::new() };
    assert!(Schema::from_spec(&unknown).unwrap_err().to_string().contains("use one of AVRO, JSON"));
}

#[test]
fn spelling_does_not_make_a_new_version_but_meaning_does() {
    let original = avro(json!({"type": "record", "name": "Order", "namespace": "shop", "fields": [
        {"name": "a", "type": "int", "default": 1},
    ]}));
    let variant = |field: Value| avro(json!({"type": "record", "name": "shop.Order", "doc": "x", "fields": [field]}));
    assert!(original.is_same(&variant(json!({"name": "a", "doc": "y", "type": {"type": "int"}, "default": 1}))));
    assert!(!original.is_same(&variant(json!({"name": "a", "type": "int", "default": 2}))));
    assert!(
        !original.is_same(&variant(json!({"name": "a", "type": {"type": "int", "logicalType": "date"}, "default": 1})))
    );
    assert!(!original.is_same(&Schema { kind: Type::Json as i32, ..original.clone() }));
    assert!(schema(Type::String, "").is_same(&schema(Type::String, "null")));
}

#[test]
fn types_resolve_as_they_do_in_java() {
    let colours = |name: &str, symbols: Value| json!({"type": "enum", "name": name, "symbols": symbols});
    let hash = |size: u32| json!({"type": "fixed", "name": "Hash", "size": size});
    let line = |name: &str, kind: &str| named(name, json!([{"name": "n", "type": kind}]));
    let cases = [
        (json!("long"), json!("int"), true),
        (json!("int"), json!("long"), false),
        (json!("bytes"), json!("string"), true),
        (json!(["null", "double"]), json!("float"), true),
        (json!("string"), json!(["null", "string"]), false),
        (json!({"type": "array", "items": "long"}), json!({"type": "array", "items": "int"}), true),
        (json!({"type": "map", "values": "int"}), json!({"type": "map", "values": "string"}), false),
        (json!({"type": "long", "logicalType": "timestamp-millis"}), json!("long"), true),
        (colours("Colour", json!(["RED"])), colours("Colour", json!(["RED", "BLUE"])), true),
        (colours("Colour", json!(["RED"])), colours("Shade", json!(["RED"])), false),
        (hash(16), hash(32), false),
        (line("LineV2", "long"), line("Line", "int"), true),
        (json!([line("A", "boolean"), line("B", "long")]), line("Line", "int"), true),
        (json!([line("Line", "boolean"), line("B", "long")]), line("Line", "int"), false),
    ];
    for (reader, writer, expected) in cases {
        assert_eq!(reads(&holding(reader.clone()), &holding(writer.clone())), expected, "{reader} reading {writer}");
    }
}

#[test]
fn a_named_type_is_compared_wherever_it_is_defined() {
    let line = |kind: &str| named("Line", json!([{"name": "n", "type": kind}]));
    let writer = record(json!([{"name": "a", "type": line("long")}, {"name": "b", "type": "Line"}]));
    assert!(reads(&record(json!([{"name": "b", "type": line("long")}])), &writer));

    let narrow = record(json!([{"name": "c", "type": line("int"), "default": {}}, {"name": "b", "type": "Line"}]));
    let message = check_compatible(&[&writer], &narrow, Backward).unwrap_err().to_string();
    assert!(message.contains("in field b.n, long cannot be read as int; use a schema"), "{message}");
}

#[test]
fn each_strategy_checks_its_own_direction_and_versions() {
    let first = record(json!([{"name": "a", "type": "string", "default": ""}]));
    let second = record(json!([{"name": "b", "type": "int"}]));
    let with = |extra: Value| record(json!([{"name": "b", "type": "int", "default": 0}, extra]));
    let strategies =
        [Backward, Forward, Full, BackwardTransitive, ForwardTransitive, FullTransitive, AlwaysIncompatible];
    // A letter for each strategy: whether it takes the schema from a producer, then from a consumer.
    let cases = [
        (with(json!({"name": "c", "type": "int", "default": 0})), "yyyyyyn", "yyyyyyn"),
        (with(json!({"name": "c", "type": "int"})), "nynnynn", "nnnnnnn"),
        (with(json!({"name": "a", "type": "int", "default": 0})), "yyynnnn", "yyynynn"),
        (record(json!([])), "ynnynnn", "yyyyynn"),
        (second.clone(), "yyynyny", "yyynyny"),
        (schema(Type::String, ""), "nnnnnnn", "nnnnnnn"),
    ];
    for (new, producer, consumer) in cases {
        let verdicts = |check: fn(&[&Schema], &Schema, Compatibility) -> Result<(), SchemaError>| -> String {
            assert_eq!(check(&[&first, &second], &new, AlwaysCompatible), Ok(()));
            strategies.iter().map(|s| if check(&[&first, &second], &new, *s).is_ok() { 'y' } else { 'n' }).collect()
        };
        assert_eq!((&*verdicts(check_compatible), &*verdicts(check_consumer)), (producer, consumer), "{new:?}");
    }
}

#[test]
fn a_topic_with_no_schema_takes_any_producer_and_no_typed_consumer() {
    let new = holding(json!("int"));
    assert_eq!(check_compatible(&[], &new, AlwaysIncompatible), Ok(()));
    assert!(check_consumer(&[], &new, Full).unwrap_err().to_string().starts_with("Topic does not have schema"));
}

#[test]
fn a_native_protobuf_schema_keeps_its_root_message() {
    assert!(reads(&native("shop.v1.Order"), &native("shop.v1.Order")));
    assert!(!reads(&native("shop.v1.Order.Line"), &native("shop.v1.Order")));
}

#[test]
fn a_key_value_schema_converts_between_rest_and_the_wire() {
    let spec = pair(("STRING", json!("")), ("AVRO", json!("int")));
    let converted = Schema::from_spec(&spec).unwrap();
    assert_eq!(converted.data, &b"\0\0\0\0\0\0\0\x05\"int\""[..]);
    assert_eq!(converted.to_spec(), spec);

    let from_cpp = Schema { data: Bytes::from_static(b"\xff\xff\xff\xff\0\0\0\x06\"int\" "), ..converted.clone() };
    assert!(from_cpp.is_same(&converted));
}

#[test]
fn both_halves_of_a_key_value_schema_are_checked() {
    let of = |key: &str, value: &str| Schema::from_spec(&pair((key, json!("")), ("AVRO", json!(value)))).unwrap();
    assert!(reads(&of("STRING", "long"), &of("STRING", "int")));
    assert!(!reads(&of("STRING", "int"), &of("STRING", "long")));
    assert!(!reads(&of("INT32", "int"), &of("STRING", "int")));
    assert!(!of("INT32", "int").is_same(&of("STRING", "int")));
}

#[test]
fn the_deepest_definition_that_parses_fits_the_stack() {
    let deep = avro((0..127).fold(json!("int"), |items, _| json!({"type": "array", "items": items})));
    assert!(reads(&deep, &deep));
}

#[test]
fn a_long_chain_of_named_types_is_refused_without_overflowing_the_stack() {
    let chain = |prefix: &str| {
        let link = |i: usize| {
            let next = if i == 0 { "int".to_owned() } else { format!("T{}", i - 1) };
            let kind = named(&format!("T{i}"), json!([{"name": "next", "type": next}]));
            json!({"name": format!("{prefix}{i}"), "type": kind, "default": 0})
        };
        record((0..1500).map(link).chain([json!({"name": "head", "type": "T1499"})]).collect())
    };
    let message = check_compatible(&[&chain("a")], &chain("b"), Backward).unwrap_err().to_string();
    assert!(message.contains("too intricate"), "{message}");
}

#[test]
fn unions_that_would_take_exponential_time_are_refused() {
    let tower = |prefix: &str, leaf: &str| {
        let mut fields = Vec::new();
        let mut below = json!(leaf);
        for level in 0..40 {
            let names = ["L", "R"].map(|side| format!("{prefix}{side}{level}"));
            for name in &names {
                fields.push(
                    json!({"name": name, "type": named(name, json!([{"name": "x", "type": below}])), "default": 0}),
                );
            }
            below = json!(names);
        }
        fields.push(json!({"name": "top", "type": below}));
        record(fields.into())
    };
    let message = check_compatible(&[&tower("W", "string")], &tower("R", "int"), Backward).unwrap_err().to_string();
    assert!(message.contains("too intricate"), "{message}");
}

/// JSON made of Avro's own words, so that some of it is valid and the rest is nearly so.
fn almost_avro() -> impl Strategy<Value = Value> {
    let name = || prop::sample::select(vec!["A", "B", "a.A", "$", "é", "", ".", "1", "int", "a..b", "_"]);
    let leaf = prop_oneof![
        6 => prop::sample::select(vec!["int", "long", "null", "string"]).prop_map(Value::from),
        1 => name().prop_map(Value::from),
        1 => (name(), -1..3).prop_map(|(name, size)| json!({"type": "fixed", "name": name, "size": size})),
        1 => (name(), name()).prop_map(|(name, symbol)| json!({"type": "enum", "name": name, "symbols": [symbol]})),
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        let field = (name(), inner.clone()).prop_map(|(name, kind)| json!({"name": name, "type": kind}));
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            inner.clone().prop_map(|items| json!({"type": "array", "items": items})),
            inner.prop_map(|kind| json!({"type": kind})),
            (name(), name(), prop::collection::vec(field, 0..3)).prop_map(|(name, namespace, fields)| {
                json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_definition_reads_itself_exactly_when_it_is_valid(definition in almost_avro()) {
        let compact = avro(definition.clone());
        let pretty = schema(Type::Avro, format!("{definition:#} "));
        let is_valid = compact.validate().is_ok();
        prop_assert_eq!(check_compatible(&[&compact], &pretty, Full).is_ok(), is_valid);
        prop_assert_eq!(compact.is_same(&pretty), is_valid);
    }

    #[test]
    fn arbitrary_bytes_of_any_type_are_judged_the_same_everywhere(kind in 1..24, data: Vec<u8>) {
        let odd = Schema { kind, data: data.into(), properties: BTreeMap::new() };
        prop_assert_eq!(check_compatible(&[&odd], &odd, Full), odd.validate());
        prop_assert_eq!(odd.to_spec().kind, kind_name(kind));
    }
}
