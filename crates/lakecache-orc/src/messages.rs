//! The fields of ORC's Protobuf messages that a layout needs, with the tags of the ORC specification.
//!
//! Decoding skips all others, such as the statistics, without allocating for them.

use prost::Message;

#[derive(Clone, Message)]
pub(crate) struct Postscript {
    #[prost(uint64, tag = "1")]
    pub footer_length: u64,
    #[prost(uint32, tag = "2")]
    pub compression: u32,
}

#[derive(Clone, Message)]
pub(crate) struct Footer {
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    /// The schema's tree, with each type before its children. A type's position is its column's number.
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(message, optional, tag = "10")]
    pub encryption: Option<Encryption>,
}

#[derive(Clone, Message)]
pub(crate) struct Encryption {
    #[prost(message, repeated, tag = "3")]
    pub variants: Vec<()>,
}

#[derive(Clone, Message)]
pub(crate) struct StripeInformation {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, tag = "4")]
    pub footer_length: u64,
}

#[derive(Clone, Message)]
pub(crate) struct Type {
    #[prost(uint32, repeated, tag = "2")]
    pub subtypes: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub field_names: Vec<String>,
}

#[derive(Clone, Message)]
pub(crate) struct StripeFooter {
    /// In the order of the file, with no gaps between them.
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
}

#[derive(Clone, Message)]
pub(crate) struct Stream {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, tag = "2")]
    pub column: u32,
    #[prost(uint64, tag = "3")]
    pub length: u64,
}

impl Stream {
    /// Whether it is a row index or a Bloom filter.
    pub fn is_index(&self) -> bool {
        matches!(self.kind, 6..=9)
    }
}
