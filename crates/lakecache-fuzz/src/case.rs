//! Reads a fuzzer's bytes as edits to a valid input. Random bytes would rarely get past a format's first field.

use std::ops::Range;

/// An edit is its kind, a position of two bytes, and two arguments.
pub(crate) const EDIT_BYTES: usize = 5;
const MAX_EDITS: usize = 8;
const MAX_INPUT_BYTES: usize = 16 << 10;
const SEPARATORS: &[u8] = b"\r\n ,;:=&?/\"<>";
pub(crate) const AWKWARD_WORDS: [&str; 9] = ["é", "✓", "\u{feff}", "\0", "%", "\\", "\r\n", "\"", " "];

/// The first byte of `case` picks a sample, and the rest are edits.
pub(crate) fn input(case: &[u8], samples: &[Vec<u8>], words: &[&str]) -> Vec<u8> {
    let (&sample, edits) = case.split_first().unwrap_or((&0, &[]));
    let sample = &samples[usize::from(sample) % samples.len()];
    let mut input = sample.clone();
    for &edit in edits.as_chunks().0.iter().take(MAX_EDITS) {
        let (range, bytes) = replacement(edit, &input, words);
        input.splice(range, bytes);
        input.truncate(MAX_INPUT_BYTES.max(sample.len()));
    }
    input
}

/// A range of `input`, and the bytes that replace it. A field is the text between two separators.
fn replacement(edit: [u8; EDIT_BYTES], input: &[u8], words: &[&str]) -> (Range<usize>, Vec<u8>) {
    let [kind, low, high, first, second] = edit;
    let at = usize::from(u16::from_le_bytes([low, high])) % (input.len() + 1);
    let next = |length: usize| at..input.len().min(at + length);
    let word = words[usize::from(first) % words.len()];
    // Within one of zero or of a power of two, where limits lie.
    let boundary =
        1_u64.checked_shl(u32::from(first % 96)).unwrap_or(0).wrapping_add_signed(i64::from(second % 3) - 1);
    let is_separator = |byte: &u8| SEPARATORS.contains(byte);
    let field_start = input[..at].iter().rposition(is_separator).map_or(0, |before| before + 1);
    let field_end = input[at..].iter().position(is_separator).map_or(input.len(), |after| at + after);
    let field_and_separator = field_start..input.len().min(field_end + 1);
    match kind % 11 {
        0 => (next(1), input[next(1)].iter().map(|byte| byte ^ (1 << (first % 8))).collect()),
        1 => (next(1), vec![first]),
        2 => {
            let width = 1 << (second % 4);
            (next(width), boundary.to_le_bytes()[..width].to_vec())
        }
        3 => {
            let varint_bytes = input[at..].iter().take_while(|&&byte| byte >= 0x80).count() + 1;
            (next(varint_bytes), varint(boundary))
        }
        4 => {
            let start = at + input[at..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (start..start + digits, boundary.to_string().into())
        }
        5 => (at..at, word.into()),
        6 => (field_start..field_end, word.into()),
        7 => {
            let field = &input[field_and_separator.clone()];
            let times = if second < 64 { 2 << (first % 11) } else { 2 };
            (field_and_separator, field.repeat(times.min(MAX_INPUT_BYTES / 2 / field.len().max(1))))
        }
        8 => (field_and_separator, Vec::new()),
        9 => (next(1 << (first % 8)), Vec::new()),
        _ => (at..input.len(), Vec::new()),
    }
}

fn varint(number: u64) -> Vec<u8> {
    let last = number.max(1).ilog2() / 7;
    (0..=last)
        .map(|group| (number >> (7 * group)) as u8 & 0x7f | if group < last { 0x80 } else { 0 })
        .collect()
}
