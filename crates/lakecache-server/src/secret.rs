//! Secrets, from the environment or a file. No message ever holds one.

use std::env;
use std::fs::File;
use std::io::Read;

use lakecache::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 4096;

/// The secret in `variable`, or in the file that `<variable>_FILE` names, without the line's end.
///
/// An empty one is refused: it is most often a failed substitution, and must not mean "no authentication".
pub fn secret(variable: &str) -> Result<Option<String>> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidSetting, message);
    let file_variable = format!("{variable}_FILE");
    let (source, bytes) = match (env::var_os(variable), env::var_os(&file_variable)) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => {
            return Err(invalid(format!("{variable} and {file_variable} are both set: unset one")));
        }
        (Some(value), None) => (variable.to_owned(), value.into_encoded_bytes()),
        (None, Some(path)) => {
            let source = format!("{file_variable} ({})", path.display());
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
                .map_err(|error| invalid(format!("cannot read {source}: {error}")))?;
            (source, bytes)
        }
    };
    let text = str::from_utf8(&bytes).ok().filter(|text| text.len() <= MAX_BYTES);
    match text.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])) {
        Some("") => Err(invalid(format!("{source} is empty: give it a value, or unset it"))),
        Some(text) if !text.contains(char::is_control) => Ok(Some(text.to_owned())),
        _ => Err(invalid(format!("{source} must be one line of text, of at most {MAX_BYTES} bytes"))),
    }
}
