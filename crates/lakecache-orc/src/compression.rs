//! Decompresses and decodes metadata, within a limit.
//!
//! Compressed metadata is a series of frames. Each has a header of three bytes: its length, and in the lowest bit
//! whether it was stored as it is.

use flate2::{Decompress, FlushDecompress, Status};
use prost::Message;

/// The largest footer of a file or a stripe, compressed or not. That holds several thousand columns.
pub(crate) const MAX_METADATA_BYTES: usize = 1 << 20;

/// Each frame starts a decoder, so their number has a limit too. Writers make them 4 KiB or larger.
const MAX_FRAMES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    None,
    Zlib,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// The codec that a postscript names by this number, if it is supported.
    pub fn from_number(number: u32) -> Option<Self> {
        match number {
            0 => Some(Self::None),
            1 => Some(Self::Zlib),
            2 => Some(Self::Snappy),
            4 => Some(Self::Lz4),
            5 => Some(Self::Zstd),
            _ => None,
        }
    }

    /// `None` if the message is damaged or too large.
    pub fn decode<M: Message + Default>(self, mut input: &[u8]) -> Option<M> {
        if self == Self::None {
            return M::decode(input).ok();
        }
        let mut output = vec![0; MAX_METADATA_BYTES];
        let mut length = 0;
        for _ in 0..MAX_FRAMES {
            if input.is_empty() {
                return M::decode(&output[..length]).ok();
            }
            let (&[low, middle, high], rest) = input.split_first_chunk()?;
            let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
            let (frame, rest) = rest.split_at_checked(header >> 1)?;
            let codec = if header & 1 == 1 { Self::None } else { self };
            length += codec.decompress(frame, &mut output[length..])?;
            input = rest;
        }
        None
    }

    /// Returns how many bytes it wrote, or `None` if the frame is damaged or does not fit.
    fn decompress(self, frame: &[u8], output: &mut [u8]) -> Option<usize> {
        match self {
            Self::None => {
                output.get_mut(..frame.len())?.copy_from_slice(frame);
                Some(frame.len())
            }
            Self::Zlib => {
                let mut decoder = Decompress::new(false);
                let status = decoder.decompress(frame, output, FlushDecompress::Finish).ok()?;
                (status == Status::StreamEnd).then(|| decoder.total_out() as usize)
            }
            Self::Snappy => snap::raw::Decoder::new().decompress(frame, output).ok(),
            Self::Lz4 => lz4_flex::block::decompress_into(frame, output).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(frame, output).ok(),
        }
    }
}
