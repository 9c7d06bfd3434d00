//! Decompresses a file's streams and metadata.
//!
//! A compressed stream is a series of frames. Each has a header of three bytes: its length, and in the lowest bit
//! whether it was stored as it is.

use std::fmt::Display;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use orc_rust::compression::{Compression, Decompressor};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CompressionKind, Footer, PostScript, Type};
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost::Message;

use super::expansion::is_bounded;
use crate::error::refuse;

/// The largest footer of a file or a stripe, compressed or not.
pub(super) const MAX_METADATA_BYTES: u64 = 16 << 20;

/// What a frame's header can describe.
const MAX_FRAME_BYTES: u64 = 1 << 23;
const DEFAULT_FRAME_BYTES: u64 = 256 << 10;

pub(super) fn damaged(cause: impl Display) -> DataFusionError {
    DataFusionError::Execution(format!("the ORC file is damaged: {cause}"))
}

/// Runs a part of orc-rust, which reports some damage by a panic.
pub(super) fn catching<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(damaged("a stream cannot be decoded")))
}

#[derive(Clone, Copy)]
pub(super) struct Codec {
    kind: CompressionKind,
    /// The most that one frame holds.
    frame_bytes: u64,
    compression: Option<Compression>,
}

impl Codec {
    pub fn of(postscript: &PostScript) -> Result<Self> {
        let number = postscript.compression.unwrap_or(0);
        let Ok(kind) = CompressionKind::try_from(number) else {
            refuse!("its compression, number {number}, is not zlib, Snappy, LZO, LZ4 or zstd");
        };
        let frame_bytes = postscript.compression_block_size.unwrap_or(DEFAULT_FRAME_BYTES);
        let mut codec = Self { kind, frame_bytes: frame_bytes.min(MAX_FRAME_BYTES), compression: None };
        let no_columns = Type { kind: Some(Kind::Struct.into()), ..Type::default() };
        codec.compression = codec.file_metadata(vec![no_columns])?.compression();
        Ok(codec)
    }

    /// What orc-rust knows of a file with this codec and these types. It can only get that by parsing a tail.
    pub fn file_metadata(&self, types: Vec<Type>) -> Result<FileMetadata> {
        let mut tail = self.encode(&Footer { types, ..Footer::default() });
        let postscript = PostScript {
            footer_length: Some(tail.len() as u64),
            metadata_length: Some(0),
            compression: Some(self.kind.into()),
            compression_block_size: Some(self.frame_bytes),
            ..PostScript::default()
        };
        tail.extend(postscript.encode_to_vec());
        tail.push(postscript.encoded_len() as u8);
        read_metadata(&mut Bytes::from(tail)).map_err(damaged)
    }

    /// The message as this codec would store it if it did not shrink.
    pub fn encode(&self, message: &impl Message) -> Vec<u8> {
        let plain = message.encode_to_vec();
        if self.kind == CompressionKind::None {
            return plain;
        }
        let mut framed = Vec::new();
        for frame in plain.chunks(DEFAULT_FRAME_BYTES as usize) {
            framed.extend(&(frame.len() << 1 | 1).to_le_bytes()[..3]);
            framed.extend(frame);
        }
        framed
    }

    pub fn decode<M: Message + Default>(&self, stored: Bytes) -> Result<M> {
        self.check_frames(&stored)?;
        let mut plain = Vec::new();
        let mut limited = self.reader(stored).take(MAX_METADATA_BYTES + 1);
        catching(|| limited.read_to_end(&mut plain).map_err(damaged))?;
        if plain.len() as u64 > MAX_METADATA_BYTES {
            refuse!("it has a footer of more than {MAX_METADATA_BYTES} bytes");
        }
        M::decode(&plain[..]).map_err(damaged)
    }

    /// Reads a stream that passed [`check_frames`](Self::check_frames). Read it inside [`catching`].
    pub fn reader(&self, stream: Bytes) -> Decompressor {
        Decompressor::new(stream, self.compression, Vec::new())
    }

    pub fn check_frames(&self, mut stream: &[u8]) -> Result<()> {
        while self.kind != CompressionKind::None && !stream.is_empty() {
            let (frame, is_stored, rest) =
                self.split_frame(stream).ok_or_else(|| damaged("a frame has a wrong length"))?;
            if !is_stored && !is_bounded(self.kind, frame, self.frame_bytes) {
                if self.kind == CompressionKind::Lzo {
                    refuse!("LZO frames of more than 2 MiB are not supported. Lower orc.compress.size");
                }
                return Err(damaged("a frame has a wrong length"));
            }
            stream = rest;
        }
        Ok(())
    }

    /// The first frame, whether it is stored without compression, and the rest.
    fn split_frame<'a>(&self, stream: &'a [u8]) -> Option<(&'a [u8], bool, &'a [u8])> {
        let (&[low, middle, high], rest) = stream.split_first_chunk()?;
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (frame, rest) = rest.split_at_checked(header >> 1)?;
        (frame.len() as u64 <= self.frame_bytes).then_some((frame, header & 1 == 1, rest))
    }
}
