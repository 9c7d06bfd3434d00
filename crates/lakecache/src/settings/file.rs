//! The settings file: `name = value` lines with `#` comments, as in a `be.conf`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Settings, full_name, invalid, unquote};
use crate::error::Result;

const MAX_FILE_BYTES: u64 = 1 << 20;

impl Settings {
    /// Applies a file of `name = value` lines. An error gives the line. Of two lines for one setting,
    /// the later counts, except that lines of prefix rules add up.
    pub fn with_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(format!("cannot read the settings file {name}: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(invalid(format!("{name} is over 1 MiB, which is too large for a settings file")));
        }
        self.with_file_contents(&name.to_string(), &bytes)
    }

    pub(super) fn with_file_contents(mut self, file: &str, bytes: &[u8]) -> Result<Self> {
        // This follows a byte order mark to UTF-16, and replaces bytes that are not text.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut assigned = BTreeSet::new();
        for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            let place = format!("{file}, line {}", index + 1);
            self.apply_line(line, &place, &mut assigned)
                .map_err(|error| invalid(format!("{place}: {error}")))?;
        }
        Ok(self)
    }

    /// `assigned` has the settings of the lines before.
    fn apply_line(&mut self, line: &str, place: &str, assigned: &mut BTreeSet<&str>) -> Result<()> {
        // Files that were joined carry a byte order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let Some((name, rest)) = line.split_once('=').filter(|(name, _)| !name.contains('#')) else {
            // Only the first word is shown: what follows may be a secret in the wrong file.
            let word = line.split([' ', '\t', ':']).next().unwrap_or(line);
            return Err(invalid(format!("expected `name = value` after {:?}", super::shorten(word))));
        };
        let name = unquote(name.trim());
        let setting = full_name(name, name)?;
        let value =
            without_comment(rest).ok_or_else(|| invalid(format!("{name} has a quote that is not closed")))?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(invalid(format!("{name} is not UTF-8 text")));
        }
        let is_rules = self.describe(setting).is_ok_and(|setting| setting.type_name == "rules");
        let value = &match is_rules && !assigned.insert(setting) {
            true => format!("{}; {}", self.get(setting)?, unquote(value.trim())),
            false => value.to_owned(),
        };
        // A `#` with no space before it may be part of a path. If the value is invalid with it, it starts a comment.
        self.assign(setting, value, name).or_else(|error| match value.split_once('#') {
            Some((value, _)) => self.assign(setting, value, name).map_err(|_| error),
            None => Err(error),
        })?;
        self.given.insert(setting, format!("{name} ({place})"));
        Ok(())
    }
}

/// Cuts at the first `#` that is outside quotes and follows a space or a quote. None if a quote stays open.
fn without_comment(text: &str) -> Option<&str> {
    let mut quote = None;
    let mut between_words = true;
    for (index, character) in text.char_indices() {
        match (quote, character) {
            (Some(open), _) if character == open => {
                quote = None;
                between_words = true;
            }
            (Some(_), _) => {}
            (None, '#') if between_words => return Some(&text[..index]),
            (None, '"' | '\'') if between_words => quote = Some(character),
            (None, _) => between_words = character.is_whitespace() || matches!(character, ';' | ','),
        }
    }
    quote.is_none().then_some(text)
}
