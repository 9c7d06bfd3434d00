//! MySQL's framing and basic encodings.
//!
//! ```text
//! | length: 3 bytes, little-endian | sequence: 1 byte | payload |
//! ```
//! A payload of 2^24 - 1 bytes or more goes on in further frames, up to one that is shorter.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const FULL_FRAME: usize = 0xff_ffff;

pub(super) const AUTOCOMMIT: u16 = 0x0002;
pub(super) const MORE_RESULTS: u16 = 0x0008;

/// An error as a client sees it.
#[derive(Debug)]
pub(super) struct Refusal {
    pub code: u16,
    pub state: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, state: &'static str, message: impl Into<String>) -> Self {
        Self { code, state, message: message.into() }
    }
}

/// Why a connection ends.
pub(super) enum Closed {
    /// The client is told first.
    Refused(Refusal),
    Broken(io::Error),
}

impl From<io::Error> for Closed {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

/// Reads one packet. Memory grows with the bytes that come, not with the length that is claimed.
pub(super) async fn read(
    input: &mut (impl AsyncRead + Unpin),
    sequence: &mut u8,
    limit: usize,
) -> Result<Vec<u8>, Closed> {
    let mut payload = Vec::new();
    let mut total = 0;
    loop {
        let header = input.read_u32_le().await?;
        let length = header as usize & FULL_FRAME;
        if (header >> 24) as u8 != *sequence {
            return Err(Closed::Refused(Refusal::new(
                1156,
                "08S01",
                "packets are out of order: this is a MySQL server",
            )));
        }
        *sequence = sequence.wrapping_add(1);
        total += length;
        let mut frame = (&mut *input).take(length as u64);
        let received = match total {
            _ if total <= limit => frame.read_to_end(&mut payload).await?,
            // A client reads no answer until it has sent everything.
            _ if total <= 4 * limit => tokio::io::copy(&mut frame, &mut tokio::io::sink()).await? as usize,
            _ => break,
        };
        if received < length {
            return Err(Closed::Broken(io::ErrorKind::UnexpectedEof.into()));
        } else if length < FULL_FRAME {
            break;
        }
    }
    if total > limit {
        return Err(Closed::Refused(Refusal::new(
            1153,
            "08S01",
            format!("the packet is bigger than max_allowed_packet, {limit} bytes"),
        )));
    }
    Ok(payload)
}

/// Packets on their way out.
#[derive(Default)]
pub(super) struct Outbox {
    pub sequence: u8,
    frames: Vec<u8>,
}

impl Outbox {
    pub fn push(&mut self, mut payload: &[u8]) {
        loop {
            let frame;
            (frame, payload) = payload.split_at(payload.len().min(FULL_FRAME));
            self.frames.extend((frame.len() as u32 | u32::from(self.sequence) << 24).to_le_bytes());
            self.frames.extend(frame);
            self.sequence = self.sequence.wrapping_add(1);
            if frame.len() < FULL_FRAME {
                return;
            }
        }
    }

    pub fn ok(&mut self, affected_rows: u64, status: u16) {
        let mut payload = vec![0];
        put_number(&mut payload, affected_rows);
        payload.extend([&[0][..], &status.to_le_bytes(), &[0, 0]].concat());
        self.push(&payload);
    }

    pub fn eof(&mut self, status: u16) {
        self.push(&[&[0xfe, 0, 0][..], &status.to_le_bytes()].concat());
    }

    pub fn error(&mut self, Refusal { code, state, message }: &Refusal) {
        let message = &message[..message.floor_char_boundary(4096)];
        self.push(&[&[0xff][..], &code.to_le_bytes(), b"#", state.as_bytes(), message.as_bytes()].concat());
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub async fn send(&mut self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        output.write_all(&std::mem::take(&mut self.frames)).await?;
        output.flush().await
    }
}

pub(super) fn put_number(payload: &mut Vec<u8>, number: u64) {
    let (marker, length): (&[u8], _) = match number {
        0..251 => (&[], 1),
        251..0x1_0000 => (&[0xfc], 2),
        0x1_0000..0x100_0000 => (&[0xfd], 3),
        _ => (&[0xfe], 8),
    };
    payload.extend(marker.iter().chain(&number.to_le_bytes()[..length]));
}

pub(super) fn put_bytes(payload: &mut Vec<u8>, bytes: &[u8]) {
    put_number(payload, bytes.len() as u64);
    payload.extend(bytes);
}

/// The unread part of a payload. Each step is `None` if too little is left.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// What [`put_bytes`] writes.
    pub fn length_encoded(&mut self) -> Option<&'a [u8]> {
        let length_bytes = match *self.0.first()? {
            0xfc => 2,
            0xfd => 3,
            0xfe => 8,
            _ => return self.counted(),
        };
        let mut length = [0; 8];
        length[..length_bytes].copy_from_slice(&self.take(1 + length_bytes)?[1..]);
        self.take(u64::from_le_bytes(length).try_into().ok()?)
    }

    pub fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0)?)?;
        self.take(1).map(|_| text)
    }

    /// After a length of one byte.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.take(1)?[0];
        self.take(length.into())
    }
}
