//! Reads the postscript and the footer at the end of a file.

use std::ops::Range;

use lakecache::{FileBytes, Result};
use prost::Message;

use crate::compression::{Codec, MAX_METADATA_BYTES};
use crate::messages::{Footer, Postscript, Type};
use crate::stripe::Stripe;

/// The last field of every postscript.
const MAGIC: [u8; 3] = *b"ORC";

/// A nested column's name repeats its parent's, so the names can be much larger than the footer.
const MAX_NAME_BYTES: usize = 1 << 20;

pub(crate) struct Tail {
    pub codec: Codec,
    /// Every column but the root, as a path with dots. There is at least one.
    pub columns: Vec<String>,
    pub stripes: Vec<Stripe>,
}

impl Tail {
    /// `None` if the file is not ORC, or its metadata is damaged, encrypted or too large.
    pub async fn read(file: &dyn FileBytes) -> Result<Option<Self>> {
        let size = file.size();
        let Some(last) = ending_at(size, MAGIC.len() as u64 + 1) else { return Ok(None) };
        let last = file.read(last).await?;
        let Some(&[length]) = last.strip_prefix(&MAGIC) else { return Ok(None) };

        let Some(range) = ending_at(size - 1, length.into()) else { return Ok(None) };
        let Ok(postscript) = Postscript::decode(file.read(range.clone()).await?) else { return Ok(None) };
        let Some(codec) = Codec::from_number(postscript.compression) else { return Ok(None) };

        let Some(range) = ending_at(range.start, postscript.footer_length) else { return Ok(None) };
        Ok(Self::parse(&file.read(range.clone()).await?, codec, range.start))
    }

    fn parse(footer: &[u8], codec: Codec, footer_start: u64) -> Option<Self> {
        let footer: Footer = codec.decode(footer)?;
        if footer.encryption.is_some_and(|encryption| !encryption.variants.is_empty()) {
            return None;
        }
        let stripes = footer.stripes.iter().map(|stripe| Stripe::new(stripe, footer_start));
        Some(Self { codec, columns: column_names(&footer.types)?, stripes: stripes.collect::<Option<_>>()? })
    }
}

/// The `length` bytes before `end`. `None` if there are not that many, or metadata cannot be that long.
fn ending_at(end: u64, length: u64) -> Option<Range<u64>> {
    let start = end.checked_sub(length)?;
    (1..=MAX_METADATA_BYTES as u64).contains(&length).then_some(start..end)
}

/// The children of a list, a map or a union have no names, and go by their position.
fn column_names(types: &[Type]) -> Option<Vec<String>> {
    let mut names = vec![String::new(); types.len()];
    let mut room = MAX_NAME_BYTES;
    for (parent, Type { subtypes, field_names }) in types.iter().enumerate() {
        for (position, &child) in subtypes.iter().enumerate() {
            let field = field_names.get(position).cloned().unwrap_or_else(|| position.to_string());
            let name = if parent == 0 { field } else { format!("{}.{field}", names[parent]) };
            room = room.checked_sub(name.len())?;
            *names.get_mut(child as usize)? = name;
        }
    }
    (names.len() > 1).then(|| names.split_off(1))
}
