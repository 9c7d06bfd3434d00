//! A cursor over a statement's tokens, with which we parse the statements that DataFusion does not know.

use datafusion::error::Result;
use datafusion::sql::parser::{DFParserBuilder, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::grammar::Grammar;
use super::text::is_blank;
use super::{Name, Parsed, limits, text};
use crate::error::refuse;

/// How the statements for DataFusion begin. Its parser knows many more, which we could only refuse afterwards.
const QUERY_STARTS: [&str; 8] = ["SELECT", "WITH", "VALUES", "FROM", "TABLE", "INSERT", "COPY", "DELETE"];

pub(super) struct Cursor<'a> {
    tokens: &'a [TokenWithSpan],
    /// The next token that is not blank.
    at: usize,
}

fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

pub(super) fn parse(tokens: Vec<TokenWithSpan>) -> Result<DataFusionStatement> {
    let mut statements = DFParserBuilder::new(tokens).with_dialect(&Grammar).build()?.parse_statements()?;
    statements
        .pop_front()
        .ok_or_else(|| ParserError::ParserError("the statement ends too early".into()).into())
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [TokenWithSpan]) -> Result<Self> {
        let plain = || tokens.iter().filter(|token| !is_blank(token)).map(|token| &token.token);
        limits::check(plain())?;
        // The text of a `/*! ... */` comment is read as SQL, and may hold a semicolon.
        if plain().any(|token| *token == Token::SemiColon) {
            refuse!("syntax error: expected one statement, and found several");
        } else if plain().any(|token| is_word(token, "TABLESAMPLE")) {
            // DataFusion would read every row.
            refuse!("TABLESAMPLE is not supported: filter with random()");
        }
        let mut cursor = Self { tokens, at: 0 };
        cursor.seek(0);
        Ok(cursor)
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn end(&self) -> usize {
        self.tokens.len()
    }

    pub fn seek(&mut self, position: usize) {
        self.at = position + self.tokens[position..].iter().take_while(|token| is_blank(token)).count();
    }

    pub fn back(&mut self) {
        self.at = self.tokens[..self.at].iter().rposition(|token| !is_blank(token)).unwrap_or(0);
    }

    pub fn slice(&self, start: usize, end: usize) -> &'a [TokenWithSpan] {
        &self.tokens[start..end]
    }

    pub fn peek(&self) -> &'a Token {
        self.tokens.get(self.at).map_or(&Token::EOF, |token| &token.token)
    }

    pub fn advance(&mut self) {
        self.seek((self.at + 1).min(self.end()));
    }

    pub fn is_next(&self, words: &[&str]) -> bool {
        let mut ahead = self.tokens[self.at..].iter().filter(|token| !is_blank(token));
        words.iter().all(|word| ahead.next().is_some_and(|token| is_word(&token.token, word)))
    }

    pub fn take(&mut self, words: &[&str]) -> bool {
        let seen = self.is_next(words);
        if seen {
            words.iter().for_each(|_| self.advance());
        }
        seen
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        let seen = self.peek() == token;
        if seen {
            self.advance();
        }
        seen
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.tokens.get(self.at) {
            Some(token) => format!("{}{}", token.token, token.span.start),
            None => "the end of the statement".to_owned(),
        };
        Err(ParserError::ParserError(format!("expected {what}, found {found}")).into())
    }

    pub fn expect(&mut self, words: &[&str]) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(&words.join(" ")) }
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.at == self.end() { Ok(()) } else { self.expected("the end of the statement") }
    }

    /// A name as it was typed.
    pub fn word(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return self.expected("a name") };
        self.advance();
        Ok(word.value.clone())
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.word()?.to_lowercase()];
        while self.take_token(&Token::Period) {
            parts.push(self.word()?.to_lowercase());
        }
        Ok(parts)
    }

    pub fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.peek() else { return self.expected("a string in quotes") };
        self.advance();
        Ok(text.clone())
    }

    /// A string, a word or a number, as text.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek() {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => &word.value,
            _ => return self.expected("a value"),
        };
        self.advance();
        Ok(format!("{sign}{text}"))
    }

    /// Items in parentheses, separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.take_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    pub fn properties(&mut self) -> Result<Vec<(String, String)>> {
        self.list(|cursor| {
            let name = cursor.string()?;
            cursor.expect_token(&Token::Eq)?;
            Ok((name, cursor.value()?))
        })
    }

    /// Skips a pair of parentheses with all that is inside, and returns that text.
    pub fn parenthesized(&mut self) -> Result<String> {
        let start = self.at;
        let mut depth = 1;
        self.expect_token(&Token::LParen)?;
        while depth > 0 {
            match self.peek() {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::EOF => return self.expected(")"),
                _ => {}
            }
            self.advance();
        }
        text::render(self.slice(start, self.at))
    }

    /// Where the last `word (` from here on is, if anywhere.
    pub fn find_last_call(&self, word: &str) -> Option<usize> {
        let opens = |at: usize| {
            self.tokens[at + 1..]
                .iter()
                .find(|token| !is_blank(token))
                .is_some_and(|next| next.token == Token::LParen)
        };
        (self.at..self.end()).rev().find(|&at| is_word(&self.tokens[at].token, word) && opens(at))
    }

    /// Hands the tokens from here to `end` to DataFusion.
    pub fn parse_until(&mut self, end: usize) -> Result<Parsed> {
        if *self.peek() != Token::LParen && !QUERY_STARTS.iter().any(|word| self.is_next(&[word])) {
            return self.expected("a query or another statement that is supported");
        }
        let tokens = self.slice(self.at, end).to_vec();
        self.seek(end);
        Self::parse_query(tokens)
    }

    /// Takes an expression, up to a comma or the end, as `SELECT expression`.
    pub fn expression_as_query(&mut self) -> Result<Parsed> {
        let start = self.at;
        while !matches!(self.peek(), Token::Comma | Token::EOF) {
            match self.peek() {
                Token::LParen => drop(self.parenthesized()?),
                _ => self.advance(),
            }
        }
        let [before, after] = ["SELECT (", ")"].map(text::tokenize);
        Self::parse_query([&before?, self.slice(start, self.at), &after?].concat())
    }

    fn parse_query(mut tokens: Vec<TokenWithSpan>) -> Result<Parsed> {
        super::as_of::rewrite(&mut tokens)?;
        let as_typed = parse(tokens.clone())?;
        let mut changed = false;
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token
                && (word.quote_style.is_some() || !word.value.is_ascii())
                && word.value.chars().any(char::is_uppercase)
            {
                word.value = word.value.to_lowercase();
                changed = true;
            }
        }
        Ok(Parsed { folded: if changed { parse(tokens)? } else { as_typed.clone() }, as_typed })
    }
}
