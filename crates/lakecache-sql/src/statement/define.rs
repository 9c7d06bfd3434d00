//! The grammar of `CREATE` and `DROP`.

use datafusion::error::Result;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::{self, Cursor};
use super::{Create, Kind, NativeTable, Object, Statement, text};
use crate::error::refuse;
use crate::storage::Location;

fn kind(cursor: &mut Cursor) -> Result<Kind> {
    let kinds = [
        ("TABLE", Kind::Table),
        ("VIEW", Kind::View),
        ("DATABASE", Kind::Database),
        ("SCHEMA", Kind::Database),
        ("CATALOG", Kind::Catalog),
    ];
    match kinds.into_iter().find(|(word, _)| cursor.take(&[word])) {
        Some((_, kind)) => Ok(kind),
        None => cursor.expected("TABLE, VIEW, DATABASE or CATALOG"),
    }
}

pub(super) fn drop(cursor: &mut Cursor) -> Result<Statement> {
    let kind = kind(cursor)?;
    let if_exists = cursor.take(&["IF", "EXISTS"]);
    Ok(Statement::Drop { kind, if_exists, name: cursor.name()? })
}

pub(super) fn create(cursor: &mut Cursor) -> Result<Create> {
    let or_replace = cursor.take(&["OR", "REPLACE"]);
    let external = cursor.take(&["EXTERNAL"]);
    let kind = kind(cursor)?;
    let if_not_exists = cursor.take(&["IF", "NOT", "EXISTS"]);
    let name = cursor.name()?;
    let object = match kind {
        Kind::Database => Object::Database,
        Kind::Table if external => external_table(cursor)?,
        Kind::Table => Object::NativeTable(native_table(cursor)?),
        Kind::View => {
            let tail = text::render(cursor.slice(cursor.position(), cursor.end()))?;
            let columns =
                if *cursor.peek() == Token::LParen { cursor.list(Cursor::word)? } else { Vec::new() };
            cursor.expect(&["AS"])?;
            Object::View { columns, query: cursor.parse_until(cursor.end())?, tail }
        }
        Kind::Catalog => {
            if cursor.take(&["COMMENT"]) {
                cursor.string()?;
            }
            cursor.expect(&["PROPERTIES"])?;
            Object::Catalog { properties: cursor.properties()? }
        }
    };
    if or_replace && !matches!(object, Object::View { .. } | Object::ExternalTable { .. }) {
        refuse!("OR REPLACE works on views and external tables only");
    }
    Ok(Create { name, if_not_exists, or_replace, object })
}

fn external_table(cursor: &mut Cursor) -> Result<Object> {
    let mut tail = cursor.slice(cursor.position(), cursor.end()).to_vec();
    cursor.seek(cursor.end());
    // A relative path would mean something else after a restart in another directory.
    let mut follows_keyword = false;
    let mut depth = 0;
    for token in tail.iter_mut().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        match &mut token.token {
            Token::SingleQuotedString(path) if follows_keyword && depth == 0 && !path.contains("://") => {
                *path = Location::parse(path)?.to_string();
            }
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        follows_keyword = matches!(&token.token, Token::Word(word) if word.keyword == Keyword::LOCATION);
    }
    let mut tokens = text::tokenize("CREATE EXTERNAL TABLE t ")?;
    tokens.extend_from_slice(&tail);
    match cursor::parse(tokens)? {
        DataFusionStatement::CreateExternalTable(definition) => {
            Ok(Object::ExternalTable { definition, tail: text::render(&tail)? })
        }
        _ => cursor.expected("STORED AS and LOCATION"),
    }
}

/// StarRocks' clauses on placement are accepted, and mean nothing here.
fn native_table(cursor: &mut Cursor) -> Result<NativeTable> {
    let columns = (*cursor.peek() == Token::LParen).then(|| cursor.parenthesized()).transpose()?;
    let mut table = NativeTable { columns, partition_by: Vec::new(), folder: None, query: None };
    loop {
        if cursor.take(&["PARTITION", "BY"]) || cursor.take(&["PARTITIONED", "BY"]) {
            table.partition_by = match cursor.peek() {
                Token::LParen => cursor.list(Cursor::word)?,
                _ => return cursor.expected("columns in parentheses"),
            };
        } else if cursor.take(&["LOCATION"]) {
            table.folder = Some(cursor.string()?);
        } else if cursor.take(&["AS"]) {
            table.query = Some(cursor.parse_until(cursor.end())?);
        } else if cursor.take(&["ENGINE"]) {
            cursor.take_token(&Token::Eq);
            cursor.expect(&["OLAP"])?;
        } else if cursor.take(&["COMMENT"]) || cursor.take(&["BUCKETS"]) {
            cursor.value()?;
        } else if cursor.take(&["DUPLICATE", "KEY"])
            || cursor.take(&["DISTRIBUTED", "BY", "HASH"])
            || cursor.take(&["PROPERTIES"])
        {
            cursor.parenthesized()?;
        } else if ["PRIMARY", "UNIQUE", "AGGREGATE"].iter().any(|model| cursor.is_next(&[model, "KEY"])) {
            refuse!("native tables only append rows: {} KEY is not supported", cursor.peek());
        } else if !cursor.take(&["DISTRIBUTED", "BY", "RANDOM"]) {
            break;
        }
    }
    if table.columns.is_some() == table.query.is_some() {
        cursor.expect_end()?;
        refuse!("CREATE TABLE takes either a list of columns or AS SELECT");
    }
    Ok(table)
}
