//! SQL as text: where statements end, and how tokens are written back. The lexical rules are MySQL's.

use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::MySqlDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::error::refuse;

/// A script, cut at its semicolons.
#[derive(Debug, Default)]
pub(crate) struct Script<'a> {
    /// Without their semicolons. None is empty or only a comment.
    pub ended: Vec<&'a str>,
    /// What follows the last semicolon, unless that is only blanks and finished comments.
    pub rest: Option<&'a str>,
}

/// The parts of a text that matter for finding its statements and placeholders.
#[derive(PartialEq, Eq)]
enum Mark {
    Semicolon,
    Placeholder,
    /// Anything else but blanks and finished comments.
    Other,
}

/// Each comes with its offset. Unlike the tokenizer, this takes text that is unfinished or no valid SQL.
fn marks(text: &str) -> impl Iterator<Item = (usize, Mark)> {
    let bytes = text.as_bytes();
    let past = move |from: usize, end: &str| text[from..].find(end).map(|found| from + found + end.len());
    let mut at = 0;
    let step = move || {
        let start = at;
        let rest = bytes.get(start..)?;
        let (end, mark) = match *rest.first()? {
            b';' => (start + 1, Some(Mark::Semicolon)),
            b'?' => (start + 1, Some(Mark::Placeholder)),
            b'#' => (past(start, "\n").unwrap_or(text.len()), None),
            b'-' if rest.starts_with(b"--") && rest.get(2).is_none_or(u8::is_ascii_whitespace) => {
                (past(start, "\n").unwrap_or(text.len()), None)
            }
            b'/' if rest.starts_with(b"/*") => {
                let end = past(start + 2, "*/");
                (
                    end.unwrap_or(text.len()),
                    (end.is_none() || rest.starts_with(b"/*!")).then_some(Mark::Other),
                )
            }
            quote @ (b'\'' | b'"' | b'`') => {
                let mut end = start + 1;
                while bytes.get(end).is_some_and(|&next| next != quote) {
                    end += if bytes[end] == b'\\' && quote != b'`' { 2 } else { 1 };
                }
                (end + 1, Some(Mark::Other))
            }
            byte => (start + 1, (!byte.is_ascii_whitespace()).then_some(Mark::Other)),
        };
        at = end;
        Some(mark.map(|mark| (start, mark)))
    };
    std::iter::from_fn(step).flatten()
}

/// The text before, between and after a prepared statement's `?`s.
#[cfg(feature = "program")]
pub(crate) fn split_at_placeholders(sql: &str) -> impl Iterator<Item = &str> {
    let placeholders = marks(sql).filter(|(_, mark)| *mark == Mark::Placeholder).map(|(offset, _)| offset);
    let mut start = 0;
    placeholders.chain([sql.len()]).map(move |end| &sql[std::mem::replace(&mut start, end + 1)..end])
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut script = Self::default();
        // Where the statement's first token is.
        let mut start = None;
        for (offset, mark) in marks(text) {
            match mark {
                Mark::Semicolon => {
                    script.ended.extend(start.take().map(|start| text[start..offset].trim_end()))
                }
                Mark::Placeholder | Mark::Other => start = start.or(Some(offset)),
            }
        }
        script.rest = start.map(|start| text[start..].trim_end());
        script
    }

    pub fn statements(self) -> impl Iterator<Item = &'a str> {
        self.ended.into_iter().chain(self.rest)
    }
}

/// All kinds of strings give the same token, so the generic grammar, which is the widest, can parse them.
pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens =
        Tokenizer::new(&MySqlDialect {}, sql).tokenize_with_location().map_err(ParserError::from)?;
    for token in &mut tokens {
        if let Token::DoubleQuotedString(text) | Token::NationalStringLiteral(text) = &mut token.token {
            token.token = Token::SingleQuotedString(std::mem::take(text));
        }
    }
    Ok(tokens)
}

/// Writes tokens as one line of text. It fails unless that text reads back as the same tokens.
pub(super) fn render(tokens: &[TokenWithSpan]) -> Result<String> {
    let mut text = String::new();
    for token in tokens {
        match &token.token {
            Token::Whitespace(_) if text.is_empty() || text.ends_with(' ') => {}
            Token::Whitespace(_) => text.push(' '),
            Token::SingleQuotedString(string) => text += &quote_string(string),
            Token::Word(word) if word.quote_style.is_some() => text += &quote_name(&word.value),
            other => text += &other.to_string(),
        }
    }
    let again = tokenize(&text).unwrap_or_default();
    let mut again = again.iter().filter(|token| !is_blank(token));
    for token in tokens.iter().filter(|token| !is_blank(token)) {
        if again.next().is_none_or(|again| again.token != token.token) {
            refuse!("a definition cannot hold {}{}: write it another way", token.token, token.span.start);
        }
    }
    Ok(text.trim_end().to_owned())
}

pub(super) fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

pub(crate) fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n"))
}

pub(crate) fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
