use magnetar_proto::pb;
use magnetar_proto::pb::CompressionType::{Lz4, Snappy, Zlib, Zstd};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PLAIN: CompressionType = CompressionType::None;
const CODECS: [CompressionType; 5] = [PLAIN, Lz4, Zlib, Zstd, Snappy];

type Sent = (Option<String>, Vec<u8>);

fn payload(metadata: &pb::MessageMetadata, body: &[u8]) -> Bytes {
    let mut out = Vec::new();
    put_sized(&mut out, &metadata.encode_to_vec());
    out.put_slice(body);
    out.into()
}

fn single((key, value): &Sent) -> pb::SingleMessageMetadata {
    let (partition_key, payload_size) = (key.clone(), value.len() as i32);
    pb::SingleMessageMetadata { partition_key, payload_size, event_time: Some(7), ..Default::default() }
}

fn batch(codec: CompressionType, messages: &[Sent], edit: impl FnOnce(&mut pb::MessageMetadata)) -> Bytes {
    let mut body = Vec::new();
    for message in messages {
        put_sized(&mut body, &single(message).encode_to_vec());
        body.put_slice(&message.1);
    }
    let mut metadata = pb::MessageMetadata {
        producer_name: "p".into(),
        compression: Some(codec as i32),
        uncompressed_size: Some(body.len() as u32),
        num_messages_in_batch: Some(messages.len() as i32),
        ..Default::default()
    };
    edit(&mut metadata);
    payload(&metadata, &compression::compress(codec, body))
}

/// Reads a batch with the generated types, as a client would.
fn unpack(payload: &Bytes) -> (pb::MessageMetadata, Vec<(pb::SingleMessageMetadata, Vec<u8>)>) {
    let mut rest = &payload[..];
    let metadata = pb::MessageMetadata::decode(take_sized(&mut rest).unwrap()).unwrap();
    let size = metadata.uncompressed_size() as usize;
    let body = compression::decompress(metadata.compression(), &payload.slice_ref(rest), size).unwrap();
    assert_eq!(body.len(), size);
    let (mut rest, mut messages) = (&body[..], Vec::new());
    while let Some(raw) = take_sized(&mut rest) {
        let single = pb::SingleMessageMetadata::decode(raw).unwrap();
        let value = rest.split_off(..single.payload_size as usize).unwrap().to_vec();
        messages.push((single, value));
    }
    (metadata, messages)
}

fn keyed(key: &'static [u8], is_tombstone: bool) -> Keyed {
    Keyed { key: Some(Bytes::from_static(key)), is_tombstone }
}

fn two() -> [Sent; 2] {
    [(Some("a".into()), b"1".to_vec()), (Some("b".into()), Vec::new())]
}

#[test]
fn an_unbatched_entry_is_a_tombstone_only_when_its_value_is_empty_or_null() {
    let check = |body: &[u8], edit: fn(&mut pb::MessageMetadata)| {
        let mut metadata = pb::MessageMetadata { partition_key: Some("k".into()), ..Default::default() };
        edit(&mut metadata);
        keys(&payload(&metadata, body)).unwrap()
    };
    assert_eq!(check(b"v", |_| {}), [keyed(b"k", false)]);
    assert_eq!(check(b"v", |m| m.uncompressed_size = Some(0)), [keyed(b"k", false)]);
    assert_eq!(check(b"v", |m| m.encryption_keys.push(Default::default())), [keyed(b"k", false)]);
    assert_eq!(check(b"", |_| {}), [keyed(b"k", true)]);
    assert_eq!(check(b"v", |m| m.null_value = Some(true)), [keyed(b"k", true)]);
    assert_eq!(check(b"\0", |m| (m.compression, m.uncompressed_size) = (Some(1), Some(0))), [keyed(b"k", true)]);
}

#[test]
fn a_key_need_not_be_text() {
    assert_eq!(keys(&Bytes::from_static(b"\0\0\0\x03\x32\x01\xffv")), Ok(vec![keyed(b"\xff", false)]));
}

#[test]
fn an_encrypted_batch_is_opaque() {
    let key = pb::EncryptionKeys { key: "k".into(), ..Default::default() };
    let encrypted = batch(PLAIN, &two(), |m| m.encryption_keys.push(key));
    assert_eq!(keys(&encrypted), Err(BatchError::Opaque));
    assert_eq!(keep(&encrypted, &[true, false]), Err(BatchError::Opaque));
}

#[test]
fn verdicts_must_fit_the_entry() {
    assert_eq!(keep(&batch(PLAIN, &two(), |_| {}), &[true]), Err(BatchError::WrongCount { messages: 2, verdicts: 1 }));
    let alone = payload(&pb::MessageMetadata::default(), b"v");
    assert_eq!(keep(&alone, &[true]).as_ref(), Ok(&alone));
    assert_eq!(keep(&alone, &[false]), Err(BatchError::NotABatch));
}

#[test]
fn false_sizes_and_counts_are_errors() {
    for codec in [Lz4, Zlib, Zstd, Snappy] {
        let claiming = |size| keys(&batch(codec, &two(), |m| m.uncompressed_size = Some(size)));
        assert_eq!(claiming(u32::MAX), Err(BatchError::TooLarge));
        for size in [0, 22, 24, 4096] {
            assert!(matches!(claiming(size), Err(BatchError::Malformed(_))), "{codec:?} claiming {size}");
        }
        assert_eq!(claiming(23), Ok(vec![keyed(b"a", false), keyed(b"b", true)]));
    }
    let claiming = |count| keys(&batch(PLAIN, &two(), |m| m.num_messages_in_batch = Some(count)));
    assert_eq!(claiming(i32::MAX), Err(BatchError::TooLarge));
    for count in [-1, 0, 3] {
        assert!(matches!(claiming(count), Err(BatchError::Malformed(_))), "claiming {count}");
    }
}

#[test]
fn a_zlib_stream_that_is_flushed_but_not_ended_decompresses() {
    let flushed = Bytes::from_static(b"\x78\x9c\xca\x48\xcd\xc9\xc9\x07\x00\x00\x00\xff\xff");
    assert_eq!(compression::decompress(Zlib, &flushed, 5), Some("hello".into()));
}

#[test]
fn metadata_fields_from_a_newer_client_survive() {
    let unknown = b"\xa2\x06\x02hi";
    let rewritten = with_uncompressed_size(&[b"\x48\x63", &unknown[..]].concat(), 5).unwrap();
    assert_eq!(rewritten, [&unknown[..], b"\x48\x05"].concat());
}

fn messages() -> impl Strategy<Value = Vec<Sent>> {
    let key = prop::option::of(prop::sample::select(vec!["", "a", "b"]).prop_map(String::from));
    prop::collection::vec((key, prop::collection::vec(0..4u8, 0..40)), 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn survivors_keep_their_index_and_content(codec in 0..5usize, sent in messages(), verdicts: [bool; 12]) {
        let original = batch(CODECS[codec], &sent, |_| {});
        let survivors = &verdicts[..sent.len()];
        let compacted = keep(&original, survivors).unwrap();

        let (metadata, messages) = unpack(&compacted);
        let uncompressed_size = metadata.uncompressed_size;
        prop_assert_eq!(metadata, pb::MessageMetadata { uncompressed_size, ..unpack(&original).0 });
        prop_assert_eq!(messages.len(), sent.len());
        let (before, after) = (keys(&original).unwrap(), keys(&compacted).unwrap());
        for (index, message) in sent.iter().enumerate() {
            let key = message.0.clone().map(Bytes::from);
            prop_assert_eq!(&before[index], &Keyed { key, is_tombstone: message.1.is_empty() });
            if survivors[index] {
                prop_assert_eq!(&messages[index], &(single(message), message.1.clone()));
                prop_assert_eq!(&after[index], &before[index]);
            } else {
                let placeholder = pb::SingleMessageMetadata { compacted_out: Some(true), ..Default::default() };
                prop_assert_eq!(&messages[index], &(placeholder, Vec::new()));
                prop_assert_eq!(&after[index], &Keyed { key: None, is_tombstone: true });
            }
        }
        prop_assert_eq!(keep(&compacted, survivors), Ok(compacted));
    }

    #[test]
    fn a_damaged_batch_is_an_error_or_can_still_be_compacted(
        codec in 0..5usize, sent in messages(), at: prop::sample::Index, byte: Option<u8>,
    ) {
        let mut damaged = batch(CODECS[codec], &sent, |_| {}).to_vec();
        let at = at.index(damaged.len());
        match byte {
            Some(byte) => damaged[at] = byte,
            None => damaged.truncate(at),
        }
        let damaged = Bytes::from(damaged);
        match keys(&damaged) {
            Ok(found) => match keep(&damaged, &vec![false; found.len()]) {
                Ok(emptied) => prop_assert_eq!(keys(&emptied).map(|keys| keys.len()), Ok(found.len())),
                Err(error) => prop_assert_eq!(error, BatchError::NotABatch),
            },
            Err(_) => prop_assert!(keep(&damaged, &vec![false; sent.len()]).is_err()),
        }
    }
}
