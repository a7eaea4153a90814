//! Pulsar's four codecs, as its clients frame them: bare LZ4 and Snappy blocks, a zlib stream, a Zstandard frame.

use bytes::Bytes;
use magnetar_proto::pb::CompressionType;
use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, inflate_flags};

/// `None` unless a compressed `body` comes to exactly `size` bytes. Decoding stops there, whatever it holds.
pub fn decompress(codec: CompressionType, body: &Bytes, size: usize) -> Option<Bytes> {
    let decode: fn(&[u8], &mut [u8]) -> Option<usize> = match codec {
        CompressionType::None => return Some(body.clone()),
        CompressionType::Lz4 => |body, out| lz4_flex::block::decompress_into(body, out).ok(),
        CompressionType::Zlib => inflate,
        CompressionType::Zstd => |body, out| zstd::bulk::decompress_to_buffer(body, out).ok(),
        CompressionType::Snappy => |body, out| snap::raw::Decoder::new().decompress(body, out).ok(),
    };
    // The spare byte shows up a body that is longer than it claims.
    let mut out = vec![0; size + 1];
    (decode(body, &mut out)? == size).then(|| Bytes::from(out).slice(..size))
}

pub fn compress(codec: CompressionType, body: Vec<u8>) -> Vec<u8> {
    match codec {
        CompressionType::None => body,
        CompressionType::Lz4 => lz4_flex::block::compress(&body),
        CompressionType::Zlib => miniz_oxide::deflate::compress_to_vec_zlib(&body, 6),
        CompressionType::Zstd => zstd::bulk::compress(&body, 3).expect("the level is valid and the buffer fits"),
        CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(&body).expect("a batch is under 4 GiB"),
    }
}

fn inflate(body: &[u8], out: &mut [u8]) -> Option<usize> {
    let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
        | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF
        | inflate_flags::TINFL_FLAG_HAS_MORE_INPUT;
    let (status, _, written) =
        miniz_oxide::inflate::core::decompress(&mut DecompressorOxide::new(), body, out, 0, flags);
    // Java flushes its stream but never ends it.
    matches!(status, TINFLStatus::Done | TINFLStatus::NeedsMoreInput).then_some(written)
}
