//! Which keys a mount serves.

use percent_encoding::percent_decode;

/// S3's own limit. It also bounds how deep a listing descends.
pub(super) const MAX_KEY_BYTES: usize = 1024;

/// Whether `key` can only name something below the place that it is appended to, whatever reads it.
///
/// Servers differ in what they undo before they resolve a path: some decode it twice, some take a
/// backslash for a slash, some drop what follows a semicolon. No reading may yield a dot segment.
pub fn is_plain(key: &str) -> bool {
    if key.len() > MAX_KEY_BYTES
        || key.split('/').any(str::is_empty)
        || key.chars().any(|c| c.is_ascii_control())
    {
        return false;
    }
    let mut text = key.as_bytes().to_vec();
    loop {
        let decoded: Vec<u8> = percent_decode(&text).collect();
        if decoded.len() == text.len() {
            break;
        }
        text = decoded;
    }
    !text
        .split(|byte| b"/\\".contains(byte))
        .any(|segment| matches!(segment.split(|byte| b";\0".contains(byte)).next(), Some(b"." | b"..")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_refused_in_every_spelling() {
        let keys = [
            "..",
            "../a",
            "a/./b",
            "a/..",
            "%2e%2E/a",
            "..%2fa",
            "%252e%252e/a",
            "..\\a",
            "a%5c..",
            "..;x/a",
        ];
        for key in keys.into_iter().chain(["", "/a", "a/", "a//b", "a\0", "a\n", &"a".repeat(1025)]) {
            assert!(!is_plain(key), "{key:?}");
        }
    }

    #[test]
    fn ordinary_names_pass() {
        for key in
            ["a", ".hoodie/.aux", "a..b/...", "city=S%C3%A3o%20Paulo/100%", "d=a%2Fb/x+y é#1?", "v=../x"]
        {
            assert!(is_plain(key), "{key:?}");
        }
    }
}
