//! Files that are put together here. `scripts/clients` reads those of a real writer.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use flate2::write::DeflateEncoder;
use futures::FutureExt;
use lakecache::{FileBytes, FileLayout, Layout, Result};
use lakecache_fuzz::{Fuzzer, fuzz};
use prost::Message;
use tokio::time::{Instant, sleep};

use crate::compression::{Codec, MAX_METADATA_BYTES};
use crate::messages::{Encryption, Footer, Postscript, Stream, StripeFooter, StripeInformation, Type};
use crate::{CONCURRENT_STRIPE_READS, MAX_STRIPES, OrcPrefetcher};

const CODECS: [u32; 5] = [0, 1, 2, 4, 5];
const PRESENT: u32 = 0;
const DATA: u32 = 1;
const LENGTH: u32 = 2;
const ROW_INDEX: u32 = 6;

/// The kind, column and length of each stream of `struct<id:int,tags:array<string>>`.
const STREAMS: [(u32, u32, u64); 7] = [
    (ROW_INDEX, 1, 4),
    (ROW_INDEX, 3, 3),
    (DATA, 1, 10),
    (PRESENT, 2, 0),
    (LENGTH, 2, 5),
    (LENGTH, 3, 5),
    (DATA, 3, 20),
];

struct File {
    bytes: Bytes,
    latency: Duration,
}

#[async_trait]
impl FileBytes for File {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        assert!(!range.is_empty());
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
        Ok(self.bytes.slice(range.start as usize..range.end as usize))
    }
}

fn layout_of(bytes: &[u8]) -> Option<Layout> {
    let file = File { bytes: Bytes::copy_from_slice(bytes), latency: Duration::ZERO };
    OrcPrefetcher.layout(&file).now_or_never().unwrap().unwrap()
}

/// Stores the first byte in a frame as it is, and compresses the rest in another.
fn compress(compression: u32, bytes: &[u8]) -> Vec<u8> {
    let (first, rest) = bytes.split_at(1);
    let frame = match Codec::from_number(compression).unwrap_or(Codec::None) {
        Codec::None => return bytes.to_vec(),
        Codec::Zlib => {
            let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(rest).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(rest).unwrap(),
        Codec::Lz4 => lz4_flex::block::compress(rest),
        Codec::Zstd => zstd::bulk::compress(rest, 1).unwrap(),
    };
    [&[3, 0, 0], first, &(frame.len() * 2).to_le_bytes()[..3], &frame].concat()
}

fn write(compression: u32, stripes: usize, streams: &[(u32, u32, u64)], edit: fn(&mut Footer)) -> Vec<u8> {
    let root = Type { subtypes: vec![1, 2], field_names: vec!["id".into(), "tags".into()] };
    let list = Type { subtypes: vec![3], ..Type::default() };
    let mut footer =
        Footer { types: vec![root, Type::default(), list, Type::default()], ..Footer::default() };

    let streams: Vec<_> =
        streams.iter().map(|&(kind, column, length)| Stream { kind, column, length }).collect();
    let index_length = streams.iter().filter(|stream| stream.is_index()).map(|stream| stream.length).sum();
    let length: u64 = streams.iter().map(|stream| stream.length).sum();
    let stripe_footer = compress(compression, &StripeFooter { streams }.encode_to_vec());
    let mut file = b"ORC".to_vec();
    for _ in 0..stripes {
        footer.stripes.push(StripeInformation {
            offset: file.len() as u64,
            index_length,
            data_length: length - index_length,
            footer_length: stripe_footer.len() as u64,
        });
        file.resize(file.len() + length as usize, 0);
        file.extend(&stripe_footer);
    }

    edit(&mut footer);
    let footer = compress(compression, &footer.encode_to_vec());
    let mut postscript = Postscript { footer_length: footer.len() as u64, compression }.encode_to_vec();
    postscript.extend(b"\x82\xf4\x03\x03ORC");
    postscript.push(postscript.len() as u8);
    [file, footer, postscript].concat()
}

#[test]
fn a_chunk_is_the_data_streams_of_one_column() {
    for compression in CODECS {
        let layout = layout_of(&write(compression, 2, &STREAMS, |_| {})).unwrap();
        assert_eq!(layout.columns(), ["id", "tags", "tags.0"]);
        assert_eq!(layout.chunks()[..3], [10..20, 20..25, 25..50]);
        let lengths: Vec<_> = layout.chunks()[3..].iter().map(|chunk| chunk.end - chunk.start).collect();
        assert_eq!(lengths, [10, 5, 25]);
    }
}

#[test]
fn of_streams_that_lie_apart_the_longest_run_is_the_chunk() {
    let by_size = [(PRESENT, 1, 1), (LENGTH, 3, 2), (DATA, 1, 10), (DATA, 3, 20)];
    let layout = layout_of(&write(0, 1, &by_size, |_| {})).unwrap();
    assert_eq!(layout.chunks(), [6..16, 3..3, 16..36]);
}

#[tokio::test(start_paused = true)]
async fn a_limited_number_of_stripe_footers_are_read_concurrently() {
    let file =
        File { bytes: write(0, 2 * MAX_STRIPES, &STREAMS, |_| {}).into(), latency: Duration::from_secs(1) };
    let start = Instant::now();
    let layout = OrcPrefetcher.layout(&file).await.unwrap().unwrap();
    assert_eq!(layout.chunks().len(), 3 * MAX_STRIPES);
    assert_eq!(start.elapsed().as_secs() as usize, 3 + MAX_STRIPES / CONCURRENT_STRIPE_READS);
}

#[test]
fn unusable_metadata_gives_no_layout() {
    let edits: [fn(&mut Footer); 7] = [
        |footer| footer.encryption = Some(Encryption { variants: vec![()] }),
        |footer| footer.types.truncate(1),
        |footer| footer.types[1].field_names.push("x".repeat(MAX_METADATA_BYTES)),
        |footer| footer.stripes[1].offset = u64::MAX,
        |footer| footer.stripes[1].footer_length = 1 << 19,
        |footer| footer.stripes[1] = footer.stripes[0].clone(),
        |footer| {
            let nested = |child| Type { subtypes: vec![child], field_names: vec!["x".repeat(100)] };
            footer.types = (1..1000).map(nested).chain([Type::default()]).collect();
        },
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        for compression in CODECS {
            assert!(
                layout_of(&write(compression, 2, &STREAMS, edit)).is_none(),
                "{number} with {compression}"
            );
        }
    }
    let lzo = write(3, 1, &STREAMS, |_| {});
    let unknown_column = write(0, 1, &[(DATA, 4, 1)], |_| {});
    for file in [&lzo[..], &unknown_column, b"", b"ORC", b"ORC\0", b"ORC\xff", b"PAR1\0\0\0\0PAR1"] {
        assert!(layout_of(file).is_none(), "{}", file.escape_ascii());
    }
}

#[test]
fn any_file_is_refused_or_has_chunks_inside_it() {
    let samples = CODECS.map(|compression| write(compression, 2, &STREAMS, |_| {}));
    let fuzzer = Fuzzer::new(samples).allowance(MAX_METADATA_BYTES + (128 << 10));
    fuzz!(fuzzer, |file| {
        let Some(layout) = layout_of(file) else { return false };
        assert!(layout.chunks().iter().all(|chunk| chunk.end <= file.len() as u64));
        true
    });
}
