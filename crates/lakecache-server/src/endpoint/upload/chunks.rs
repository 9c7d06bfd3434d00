//! Reads the `aws-chunked` framing, with no I/O and no copy of the data:
//!
//! ```text
//! LENGTH[;chunk-signature=HEX] CRLF data CRLF     any number of times, with the length in hexadecimal
//! 0[;chunk-signature=HEX] CRLF
//! [x-amz-checksum-NAME:BASE64 CRLF [x-amz-trailer-signature:HEX CRLF]] CRLF
//! ```

use bytes::{Buf, Bytes};
use ring::digest::{Context, SHA256};

use crate::endpoint::auth::ChunkSigner;
use crate::endpoint::error::{Code, S3Error, S3Result};
use crate::s3::sigv4::Hex;

/// For a chunk's first line, and for all that follows the last chunk.
const MAX_TEXT_BYTES: usize = 1024;

pub(in crate::endpoint) struct Decoder {
    state: State,
    /// The line or the trailer so far.
    text: Vec<u8>,
    /// `None` when the chunks are unsigned, or the node has no keys to check them with.
    signer: Option<ChunkSigner>,
    hash: Context,
    signature: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Length,
    Data { left: u64 },
    AfterData,
    Trailer,
}

fn malformed() -> S3Error {
    Code::IncompleteBody.because("the body is not in the aws-chunked encoding that its headers declare")
}

impl Decoder {
    pub fn new(signer: Option<ChunkSigner>) -> Self {
        Self {
            state: State::Length,
            text: Vec::new(),
            signer,
            hash: Context::new(&SHA256),
            signature: String::new(),
        }
    }

    /// Takes the next data off the front of `input`. `None` once `input` is used up. Data comes out before
    /// its chunk's signature is checked, so none of it is good until [`finish`](Self::finish) succeeds.
    pub fn decode(&mut self, input: &mut Bytes) -> S3Result<Option<Bytes>> {
        while !input.is_empty() {
            if let State::Data { left } = self.state {
                let data = input.split_to(left.min(input.len() as u64) as usize);
                if self.signer.is_some() {
                    self.hash.update(&data);
                }
                let left = left - data.len() as u64;
                self.state = if left == 0 { State::AfterData } else { State::Data { left } };
                return Ok(Some(data));
            }
            let end = input.iter().position(|&byte| byte == b'\n').map_or(input.len(), |end| end + 1);
            if self.text.len() + end > MAX_TEXT_BYTES {
                return Err(malformed());
            }
            self.text.extend_from_slice(&input[..end]);
            input.advance(end);
            if self.text.ends_with(b"\n") && self.state != State::Trailer {
                self.end_line()?;
                self.text.clear();
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> S3Result<()> {
        let line = std::str::from_utf8(&self.text)
            .ok()
            .and_then(|line| line.strip_suffix("\r\n"))
            .ok_or_else(malformed)?;
        if self.state == State::AfterData {
            self.state = State::Length;
            return if line.is_empty() { self.end_chunk() } else { Err(malformed()) };
        }
        let (length, extension) = line.split_once(';').unwrap_or((line, ""));
        extension.strip_prefix("chunk-signature=").unwrap_or_default().clone_into(&mut self.signature);
        match u64::from_str_radix(length, 16).map_err(|_| malformed())? {
            0 => {
                self.state = State::Trailer;
                self.end_chunk()
            }
            left => {
                self.state = State::Data { left };
                Ok(())
            }
        }
    }

    fn end_chunk(&mut self) -> S3Result<()> {
        let Some(signer) = &mut self.signer else { return Ok(()) };
        let hash = std::mem::replace(&mut self.hash, Context::new(&SHA256)).finish();
        signer.verify_chunk(Hex::new(hash.as_ref()), &self.signature)
    }

    /// The body has ended. Gives the value of the trailer that the request announced, if it did.
    pub fn finish(&self, announced: Option<&str>) -> S3Result<Option<&str>> {
        if self.state != State::Trailer {
            return Err(Code::IncompleteBody.because("the body ended before its last chunk"));
        }
        let bad =
            || Code::MalformedTrailerError.because("the trailer is not the one that x-amz-trailer announces");
        let mut value = None;
        let mut signature = "";
        // SDKs differ in their line ends and blank lines here.
        for line in std::str::from_utf8(&self.text)
            .map_err(|_| bad())?
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
        {
            match line.split_once(':').ok_or_else(bad)? {
                (name, text) if name.eq_ignore_ascii_case("x-amz-trailer-signature") => {
                    signature = text.trim()
                }
                (name, text)
                    if value.is_none() && announced.is_some_and(|ours| ours.eq_ignore_ascii_case(name)) =>
                {
                    value = Some(text.trim());
                }
                _ => return Err(bad()),
            }
        }
        match (announced, value, &self.signer) {
            (Some(_), None, _) => Err(bad()),
            (Some(name), Some(text), Some(signer)) => {
                signer.verify_trailer(name, text, signature).map(|()| value)
            }
            _ => Ok(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRAILER: Option<&str> = Some("x-amz-checksum-crc32");

    fn decode(body: &str, piece: usize, announced: Option<&str>) -> Result<(String, Option<String>), Code> {
        let mut decoder = Decoder::new(None);
        let mut data = Vec::new();
        for piece in body.as_bytes().chunks(piece) {
            let mut piece = Bytes::copy_from_slice(piece);
            while let Some(part) = decoder.decode(&mut piece).map_err(|error| error.code)? {
                data.extend(part);
            }
        }
        let trailer = decoder.finish(announced).map_err(|error| error.code)?;
        Ok((String::from_utf8(data).unwrap(), trailer.map(str::to_owned)))
    }

    #[test]
    fn the_result_does_not_depend_on_how_the_body_arrives() {
        for end in ["\r\n\r\n", "\n\r\n\r\n", "\r\n"] {
            let body = format!(
                "3\r\na\r\n\r\nA;chunk-signature=0\r\n0123456789\r\n0\r\nx-amz-checksum-crc32:AA=={end}"
            );
            for piece in 1..=body.len() {
                assert_eq!(
                    decode(&body, piece, TRAILER),
                    Ok(("a\r\n0123456789".into(), Some("AA==".into())))
                );
            }
        }
    }

    #[test]
    fn broken_framing_is_refused() {
        let endless = "0".repeat(2000);
        for body in [
            "",
            "3\r\nab",
            "3\r\nabc\r\n",
            "2\r\nabc\r\n0\r\n\r\n",
            "x\r\n",
            "1\na\n0\n\n",
            "fffffffffffffffff\r\n",
            &endless,
        ] {
            assert_eq!(decode(body, 7, None), Err(Code::IncompleteBody), "{body:?}");
        }
        assert_eq!(decode("0\r\n\r\n", 7, TRAILER), Err(Code::MalformedTrailerError));
        assert_eq!(
            decode("0\r\nx-amz-checksum-crc32:AA==\r\n\r\n", 7, None),
            Err(Code::MalformedTrailerError)
        );
        assert_eq!(
            decode("0\r\nx-amz-acl:public-read\r\n\r\n", 7, TRAILER),
            Err(Code::MalformedTrailerError)
        );
    }
}
