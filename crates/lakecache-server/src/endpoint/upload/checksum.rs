//! The checksums that a client can put in a header or a trailer.

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use http::header::HeaderName;
use ring::digest;

use crate::endpoint::error::{Code, S3Result};

pub(super) struct Checksum {
    /// The header or trailer that holds it.
    pub name: HeaderName,
    state: Box<State>,
}

enum State {
    Crc(crc_fast::Digest, usize),
    Hash(digest::Context),
}

impl Checksum {
    /// `None` unless `name` is that of a checksum which we know.
    pub fn named(name: &HeaderName) -> Option<Self> {
        let crc = |algorithm, bytes| State::Crc(crc_fast::Digest::new(algorithm), bytes);
        let state = match name.as_str().strip_prefix("x-amz-checksum-")? {
            "crc32" => crc(CrcAlgorithm::Crc32IsoHdlc, 4),
            "crc32c" => crc(CrcAlgorithm::Crc32Iscsi, 4),
            "crc64nvme" => crc(CrcAlgorithm::Crc64Nvme, 8),
            "sha1" => State::Hash(digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY)),
            "sha256" => State::Hash(digest::Context::new(&digest::SHA256)),
            "sha512" => State::Hash(digest::Context::new(&digest::SHA512)),
            _ => return None,
        };
        Some(Self { name: name.clone(), state: Box::new(state) })
    }

    pub fn update(&mut self, data: &[u8]) {
        match &mut *self.state {
            State::Crc(crc, _) => crc.update(data),
            State::Hash(hash) => hash.update(data),
        }
    }

    /// The checksum so far, in Base64. Its length never changes.
    pub fn value(&self) -> String {
        match &*self.state {
            State::Crc(crc, bytes) => BASE64_STANDARD.encode(&crc.finalize().to_be_bytes()[8 - bytes..]),
            State::Hash(hash) => BASE64_STANDARD.encode(hash.clone().finish()),
        }
    }

    pub fn verify(&self, claimed: &[u8]) -> S3Result<()> {
        let name = &self.name;
        let value = self.value();
        match value.as_bytes() == claimed {
            true => Ok(()),
            false => {
                Err(Code::BadDigest
                    .because(format!("{name} does not match the body, whose checksum is {value}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_algorithm_gives_its_standard_check_value() {
        for (algorithm, check) in [
            ("crc32", "cbf43926"),
            ("crc32c", "e3069283"),
            ("crc64nvme", "ae8b14860a799888"),
            ("sha1", "f7c3bc1d808e04732adf679965ccc34ca7ae3441"),
            ("sha256", "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225"),
        ] {
            let mut checksum =
                Checksum::named(&format!("x-amz-checksum-{algorithm}").parse().unwrap()).unwrap();
            checksum.update(b"1234");
            checksum.update(b"56789");
            let bytes = BASE64_STANDARD.decode(checksum.value()).unwrap();
            assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), check);
        }
    }
}
