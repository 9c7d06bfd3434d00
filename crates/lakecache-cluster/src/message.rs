//! What nodes say to each other, one message to a frame.
//!
//! A message is a tag byte and its fields. Integers are little-endian u64, texts and bytes follow their
//! length, and an optional field follows a flag. A length is checked against the frame before it is used.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};
use lakecache::peers::{Order, Outcome, PeerObject, PeerRead, Report, ReportedDirectory, ReportedSetting};
use lakecache::{Evicted, ObjectInfo, Warmed};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Ping,
    Read(PeerRead),
    Order(Order),
    /// After the reply, the connection is a tunnel to the service of this name.
    Open(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reply {
    /// The order is still being carried out, and another reply follows.
    Working,
    /// The node is well, but cannot do this.
    Declined,
    Missing {
        until: u64,
    },
    /// Frames of bare bytes follow, up to the range's end. An empty one breaks the body off.
    Bytes {
        version: ObjectInfo,
        range: Range<u64>,
    },
    Outcome(Outcome),
}

pub(crate) trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(input: &mut Bytes) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(mut frame: Bytes) -> Option<Self> {
        Self::read(&mut frame).filter(|_| frame.is_empty())
    }
}

impl Field for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(*self);
    }

    fn read(input: &mut Bytes) -> Option<Self> {
        input.try_get_u64_le().ok()
    }
}

impl Field for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.len() as u64);
        out.put_slice(self);
    }

    fn read(input: &mut Bytes) -> Option<Self> {
        let length = u64::read(input).filter(|&length| length <= input.len() as u64)?;
        Some(input.split_to(length as usize))
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn read(input: &mut Bytes) -> Option<Self> {
        if bool::read(input)? { T::read(input).map(Some) } else { Some(None) }
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn read(input: &mut Bytes) -> Option<Self> {
        (0..u64::read(input)?).map(|_| T::read(input)).collect()
    }
}

/// A header.
impl Field for (String, Vec<u8>) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        Bytes::copy_from_slice(&self.1).put(out);
    }

    fn read(input: &mut Bytes) -> Option<Self> {
        Some((String::read(input)?, Bytes::read(input)?.to_vec()))
    }
}

/// A type that travels as another.
macro_rules! converted {
    ($($type:ty as $wire:ty: $to:expr, $from:expr;)+) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                let to: fn(&Self) -> $wire = $to;
                to(self).put(out);
            }

            fn read(input: &mut Bytes) -> Option<Self> {
                <$wire>::read(input).and_then($from)
            }
        }
    )+};
}

converted! {
    bool as u64: |&flag| flag.into(), |flag| (flag < 2).then_some(flag == 1);
    u32 as u64: |&number| number.into(), |number| number.try_into().ok();
    String as Bytes: |text| Bytes::copy_from_slice(text.as_bytes()), |bytes| String::from_utf8(bytes.to_vec()).ok();
    Duration as u64: |span| span.as_nanos().try_into().unwrap_or(u64::MAX), |nanos| Some(Duration::from_nanos(nanos));
    SystemTime as Duration: |time| time.duration_since(UNIX_EPOCH).unwrap_or_default(), |span| UNIX_EPOCH.checked_add(span);
}

/// A struct as its fields, in order.
macro_rules! records {
    ($($type:ty => $($field:ident),+;)+) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            #[allow(clippy::field_reassign_with_default, reason = "some of them are non-exhaustive")]
            fn read(input: &mut Bytes) -> Option<Self> {
                let mut value = Self::default();
                $(value.$field = Field::read(input)?;)+
                Some(value)
            }
        }
    )+};
}

records! {
    Range<u64> => start, end;
    ObjectInfo => size, etag, version_id, last_modified, headers;
    PeerObject => store, key, version_id;
    PeerRead => object, version, range, cache_only, populate, async_populate;
    Evicted => objects, bytes;
    Warmed => objects, total_bytes, cached_bytes, fetched_bytes, pinned_bytes, unstored_bytes;
    Report => settings, status, disk_quota_bytes, disk_used_bytes, disk_index_bytes, memory_quota_bytes,
        memory_used_bytes, directories;
    ReportedSetting => name, value, type_name, default, mutable;
    ReportedDirectory => path, quota_bytes;
}

/// An enum as a tag and its variant's fields. A tag is never given another meaning.
macro_rules! choices {
    ($($type:ident { $($tag:literal => $variant:ident $({ $($field:ident),+ })? $(($inner:ident))?,)+ })+) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),+ })? $(($inner))? => {
                        out.put_u8($tag);
                        $($($field.put(out);)+)?
                        $($inner.put(out);)?
                    }
                )+}
            }

            fn read(input: &mut Bytes) -> Option<Self> {
                match input.try_get_u8().ok()? {
                    $($tag => {
                        $($(let $field = Field::read(input)?;)+)?
                        $(let $inner = Field::read(input)?;)?
                        Some(Self::$variant $({ $($field),+ })? $(($inner))?)
                    })+
                    _ => None,
                }
            }
        }
    )+};
}

choices! {
    Request { 1 => Ping, 2 => Read(read), 3 => Order(order), 4 => Open(service), }
    Reply { 1 => Working, 2 => Declined, 3 => Missing { until }, 4 => Bytes { version, range }, 5 => Outcome(outcome), }
    Order {
        1 => Changed { object, outcome_known },
        2 => Evict { store, prefix },
        3 => Warm { object, version, range, pin },
        4 => Keep { object, version, number, pinned_until, data },
        5 => Report,
        6 => Set { name, value },
    }
    Outcome {
        1 => Done, 2 => Needed, 3 => Evicted(evicted), 4 => Warmed(warmed), 5 => Report(report), 6 => Refused(why),
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    fn requests() -> Vec<Request> {
        let object =
            PeerObject { store: "s3://lake".into(), key: "día/a b".into(), version_id: Some("v".into()) };
        let mut version = ObjectInfo::new(1 << 40);
        (version.etag, version.last_modified) =
            (Some("\"e\"".into()), Some(UNIX_EPOCH + Duration::new(5, 7)));
        version.headers.push(("content-type".into(), vec![0xff, 0]));
        let read = PeerRead {
            object: object.clone(),
            version: Some(version.clone()),
            range: 3..9,
            ..PeerRead::default()
        };
        let keep = Order::Keep { object, version, number: 7, pinned_until: None, data: Some("block".into()) };
        let set = Order::Set { name: "read_only".into(), value: "true".into() };
        vec![
            Request::Ping,
            Request::Read(read),
            Request::Order(keep),
            Request::Order(set),
            Request::Open("sql".into()),
        ]
    }

    #[test]
    fn messages_survive_the_wire() {
        for request in requests() {
            assert_eq!(Request::decode(request.encode().into()), Some(request));
        }
        let reply = Reply::Outcome(Outcome::Warmed(Warmed::default()));
        assert_eq!(Reply::decode(reply.encode().into()), Some(reply));
    }

    #[test]
    fn a_read_keeps_the_bytes_that_the_first_release_sends() {
        let mut version = ObjectInfo::new(9);
        version.headers.push(("a".into(), vec![b'b']));
        let read = PeerRead { version: Some(version), range: 3..4, populate: true, ..PeerRead::default() };
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let start = words(&[0, 0, 0, 1, 9, 0, 0, 0, 1, 1]);
        let expected = [&[2], &start[..], b"a", &words(&[1]), b"b", &words(&[3, 4, 0, 1, 0])].concat();
        assert_eq!(Request::Read(read).encode(), expected);
    }
}
