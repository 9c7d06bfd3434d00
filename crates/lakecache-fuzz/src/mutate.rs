//! Changes that know how formats are built: of integers and lengths, numbers in text, words and fields.

use std::ops::Range;

use rand::prelude::*;

/// An input may grow to this length.
const MAX_BYTES: usize = 16 << 10;
const SEPARATORS: &[u8] = b"\r\n ,;:=&?/\"<>";

/// Differs from each of `parents`.
pub(crate) fn mutant(parents: &[Vec<u8>], words: &[Vec<u8>], rng: &mut StdRng) -> Vec<u8> {
    let parent = parents.choose(rng).expect("there is a sample");
    let mut input = parent.clone();
    while parents.contains(&input) {
        for _ in 0..*[1, 1, 1, 2, 2, 3, 8].choose(rng).expect("it is not empty") {
            let (range, bytes) = edit(&input, parents, words, rng);
            input = [&input[..range.start], &bytes, &input[range.end..]].concat();
            input.truncate(MAX_BYTES.max(parent.len()));
        }
    }
    input
}

/// A part of `input`, and what takes its place.
fn edit(input: &[u8], parents: &[Vec<u8>], words: &[Vec<u8>], rng: &mut StdRng) -> (Range<usize>, Vec<u8>) {
    let at = rng.random_range(0..=input.len());
    let ahead = |length: usize| at..input.len().min(at + length);
    let (width, span) = (1 << rng.random_range(0..4), span(input, at, rng));
    match rng.random_range(0..13) {
        0 => (ahead(1), input[ahead(1)].iter().map(|byte| byte ^ 1 << rng.random_range(0..8)).collect()),
        1 => (ahead(rng.random_range(0..2)), vec![rng.random()]),
        2 | 3 => (ahead(width), edge(input, rng).to_le_bytes()[..width].to_vec()),
        4 => {
            let old = input[ahead(width)].iter().rfold(0u64, |number, &byte| number << 8 | u64::from(byte));
            (
                ahead(width),
                old.wrapping_add_signed(rng.random_range(-16..=16)).to_le_bytes()[..width].to_vec(),
            )
        }
        5 => {
            let old = input[at..].iter().take(9).take_while(|&&byte| byte >= 0x80).count() + 1;
            (ahead(old), varint(edge(input, rng)))
        }
        6 => {
            let start = at + input[at..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (start..start + digits, number_as_text(edge(input, rng), rng).into())
        }
        7 | 8 => {
            let odd = ["é", "✓", "\u{feff}", "\0", "%", "\\", "\r\n", "\"", " "]
                .choose(rng)
                .expect("it is not empty");
            let word =
                words.choose(rng).filter(|_| rng.random_ratio(3, 4)).map_or(odd.as_bytes(), Vec::as_slice);
            (if rng.random() { span } else { at..at }, word.to_vec())
        }
        9 => (span, Vec::new()),
        10 => {
            let times = if rng.random_ratio(1, 4) { 1 << rng.random_range(1..12) } else { 1 };
            (span.end..span.end, input[span.clone()].repeat(times.min(1 + MAX_BYTES / 2 / span.len().max(1))))
        }
        11 => {
            let other = parents.choose(rng).expect("there is a sample");
            let taken = self::span(other, rng.random_range(0..=other.len()), rng);
            (if rng.random() { span } else { span.end..span.end }, other[taken].to_vec())
        }
        _ => (at..input.len(), Vec::new()),
    }
}

/// Some bytes from `at` on, or the line or the field there, with or without the separator that ends it.
fn span(input: &[u8], at: usize, rng: &mut StdRng) -> Range<usize> {
    let separators = match rng.random_range(0..3) {
        0 => return at..input.len().min(at + rng.random_range(1.0..8_f64).exp2() as usize - 1),
        1 => b"\n",
        _ => SEPARATORS,
    };
    let start = input[..at].iter().rposition(|byte| separators.contains(byte)).map_or(0, |before| before + 1);
    let end = input[at..].iter().position(|byte| separators.contains(byte));
    start..end.map_or(input.len(), |end| at + end + usize::from(rng.random::<bool>()))
}

/// A number beside a limit: zero, the input's length or a power of two.
fn edge(input: &[u8], rng: &mut StdRng) -> u64 {
    let limit = match rng.random_range(0..6) {
        0 | 1 => 0,
        2 => input.len() as u64,
        3 => 1 << [7, 8, 15, 16, 31, 32, 63].choose(rng).expect("it is not empty"),
        _ => 1 << rng.random_range(0..64),
    };
    limit.wrapping_add_signed(rng.random_range(-1..=1))
}

fn varint(number: u64) -> Vec<u8> {
    let last = number.max(1).ilog2() / 7;
    (0..=last)
        .map(|group| (number >> (7 * group)) as u8 & 0x7f | if group < last { 0x80 } else { 0 })
        .collect()
}

fn number_as_text(number: u64, rng: &mut StdRng) -> String {
    match rng.random_range(0..8) {
        0 => format!("{number:x}"),
        1 => format!("-{number}"),
        2 => format!("{number}{number}"),
        3 => format!("{number}.{number}"),
        _ => number.to_string(),
    }
}
