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

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        let (bytes, mut script, mut at) = (text.as_bytes(), Self::default(), 0);
        // Where the statement's first token is.
        let mut start = None;
        let past = |from: usize, end: &str| text[from..].find(end).map(|found| from + found + end.len());
        while let Some(&byte) = bytes.get(at) {
            let rest = &bytes[at..];
            at = match byte {
                b';' => {
                    script.ended.extend(start.take().map(|start| text[start..at].trim_end()));
                    at + 1
                }
                b'#' => past(at, "\n").unwrap_or(text.len()),
                b'-' if rest.starts_with(b"--") && rest.get(2).is_none_or(u8::is_ascii_whitespace) => {
                    past(at, "\n").unwrap_or(text.len())
                }
                b'/' if rest.starts_with(b"/*") => {
                    let end = past(at + 2, "*/");
                    if end.is_none() || rest.starts_with(b"/*!") {
                        start.get_or_insert(at);
                    }
                    end.unwrap_or(text.len())
                }
                _ if byte.is_ascii_whitespace() => at + 1,
                b'\'' | b'"' | b'`' => {
                    start.get_or_insert(at);
                    let mut end = at + 1;
                    while bytes.get(end).is_some_and(|&next| next != byte) {
                        end += if bytes[end] == b'\\' && byte != b'`' { 2 } else { 1 };
                    }
                    end + 1
                }
                _ => {
                    start.get_or_insert(at);
                    at + 1
                }
            };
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

/// One line that tokenizes to the same tokens. Anything else could be other statements when it is read back.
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
