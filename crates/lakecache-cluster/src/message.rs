//! What nodes send each other: one message in each frame, encoded with postcard.
//!
//! The encoding follows the order of fields and variants. Any change but a new last variant needs a new
//! `channel::PROTOCOL`.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;

use lakecache::ObjectInfo;
use lakecache::internal::peers::{Command, Outcome, PeerRead};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    Ping,
    Read(PeerRead),
    Command(Command),
    /// After the reply, the connection is a tunnel to the service of this name.
    Open(String),
    /// One of chitchat's messages. `from` is the sender's advertised address, where any answer goes.
    Gossip {
        from: SocketAddr,
        message: Vec<u8>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The command is still being carried out, and another reply follows.
    Working,
    /// The node is healthy, but cannot do this.
    Declined,
    Missing {
        until: u64,
    },
    /// Frames of raw bytes follow, up to the range's end. An empty frame aborts the body.
    Bytes {
        version: ObjectInfo,
        range: Range<u64>,
        misses: Vec<Range<u64>>,
    },
    Outcome(Outcome),
}

/// Fails only for a time before 1970, which serde cannot represent.
pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_extend(message, Vec::new()).map_err(io::Error::other)
}

pub(crate) fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    postcard::from_bytes(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use lakecache::internal::peers::PeerObject;

    use super::*;

    fn requests() -> Vec<Request> {
        let object =
            PeerObject { store: "s3://lake".into(), key: "día/a b".into(), version_id: Some("v".into()) };
        let mut version = ObjectInfo::new(1 << 40);
        version.etag = Some("\"e\"".into());
        version.last_modified = Some(UNIX_EPOCH + Duration::new(5, 7));
        version.headers.push(("content-type".into(), vec![0xff, 0]));
        let read = PeerRead {
            object: object.clone(),
            version: Some(version.clone()),
            range: 3..9,
            ..PeerRead::default()
        };
        let keep =
            Command::Keep { object, version, number: 7, pinned_until: None, data: Some("block".into()) };
        let set = Command::Set { name: "read_only".into(), value: "true".into() };
        vec![
            Request::Ping,
            Request::Read(read),
            Request::Command(keep),
            Request::Command(set),
            Request::Open("sql".into()),
        ]
    }

    #[test]
    fn messages_survive_the_wire() {
        for request in requests() {
            assert_eq!(decode::<Request>(&encode(&request).unwrap()).unwrap(), request);
        }
    }

    #[test]
    fn the_encoding_is_that_of_this_protocol_version() {
        let mut version = ObjectInfo::new(9);
        version.headers.push(("a".into(), vec![b'b']));
        let read = PeerRead { version: Some(version), range: 3..4, populate: true, ..PeerRead::default() };
        let expected = [1, 0, 0, 0, 1, 9, 0, 0, 0, 1, 1, b'a', 1, b'b', 3, 4, 0, 1, 0];
        assert_eq!(encode(&Request::Read(read)).unwrap(), expected);
    }
}
