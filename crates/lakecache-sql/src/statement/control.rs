//! The grammar of the statements that control the session and the cache.

use std::time::Duration;

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Assigned, Assignment, Name, RowFilter, Show, Statement, Transaction, text};
use crate::error::refuse;

/// `None` if the statement is none of these.
pub(super) fn read(cursor: &mut Cursor) -> Result<Option<Statement>> {
    Ok(Some(if cursor.take(&["CACHE"]) {
        cache_select(cursor)?
    } else if cursor.take(&["SET", "CATALOG"]) {
        Statement::UseCatalog(cursor.value()?.to_lowercase())
    } else if cursor.take(&["SET"]) {
        set(cursor)?
    } else if cursor.take(&["SHOW"]) {
        let what = show(cursor)?;
        Statement::Show { what, filter: row_filter(cursor)? }
    } else if cursor.take(&["DESCRIBE"]) || cursor.take(&["DESC"]) {
        Statement::Show { what: Show::Columns { table: cursor.name()?, full: false }, filter: None }
    } else if cursor.take(&["UPDATE"]) {
        update(cursor)?
    } else if cursor.take(&["ANALYZE", "TABLE"]) || cursor.take(&["ANALYZE", "FULL", "TABLE"]) {
        Statement::Analyze(cursor.name()?)
    } else if cursor.take(&["REFRESH", "EXTERNAL", "TABLE"]) || cursor.take(&["REFRESH", "TABLE"]) {
        Statement::Refresh(cursor.name()?)
    } else if cursor.take(&["UNCACHE", "TABLE"]) {
        Statement::Uncache(cursor.name()?)
    } else if cursor.take(&["USE"]) {
        Statement::Use(cursor.name()?)
    } else if cursor.take(&["BEGIN"]) || cursor.take(&["START", "TRANSACTION"]) {
        Statement::Transaction(Transaction::Begin)
    } else if cursor.take(&["COMMIT"]) {
        Statement::Transaction(Transaction::Commit)
    } else if cursor.take(&["ROLLBACK"]) {
        Statement::Transaction(Transaction::Rollback)
    } else if cursor.take(&["KILL"]) {
        let query_only = cursor.take(&["QUERY"]);
        cursor.take(&["CONNECTION"]);
        Statement::Kill { connection: number(cursor)?, query_only }
    } else {
        return Ok(None);
    }))
}

fn number<T: std::str::FromStr>(cursor: &mut Cursor) -> Result<T> {
    let text = cursor.value()?;
    let Ok(number) = text.parse() else { refuse!("syntax error: expected a number, found {text:?}") };
    Ok(number)
}

fn cache_select(cursor: &mut Cursor) -> Result<Statement> {
    if !cursor.is_next(&["SELECT"]) {
        return cursor.expected("SELECT");
    }
    let query = cursor.parse_until(cursor.find_last_call("PROPERTIES").unwrap_or(cursor.end()))?;
    let mut pins = false;
    let mut ttl = None;
    let mut verbose = false;
    for (name, value) in if cursor.take(&["PROPERTIES"]) { cursor.properties()? } else { Vec::new() } {
        match (name.to_lowercase().as_str(), value.to_lowercase().as_str()) {
            ("priority", priority @ ("0" | "1")) => pins = priority == "1",
            ("priority", _) => refuse!("\"priority\" is \"0\" or \"1\", not {value:?}"),
            ("verbose", choice @ ("true" | "false")) => verbose = choice == "true",
            ("verbose", _) => refuse!("\"verbose\" is \"true\" or \"false\", not {value:?}"),
            ("ttl", text) => match iso_duration(text) {
                None => refuse!(
                    "\"ttl\" is an ISO 8601 duration of up to a year, such as \"PT1H\" or \"P2D\", not {value:?}"
                ),
                duration => ttl = duration.filter(|duration| !duration.is_zero()),
            },
            _ => {
                refuse!("CACHE SELECT has no property {name:?}: it has \"priority\", \"ttl\" and \"verbose\"")
            }
        }
    }
    match (pins, ttl) {
        (true, None) => refuse!("\"priority\" = \"1\" pins the data, and needs a \"ttl\" such as \"PT1H\""),
        (false, Some(_)) => refuse!("\"ttl\" says how long a pin lasts, and needs \"priority\" = \"1\""),
        _ => Ok(Statement::CacheSelect { query, pin: ttl, verbose }),
    }
}

/// `PnDTnHnMnS` in lower case, with any part left out.
fn iso_duration(text: &str) -> Option<Duration> {
    const LONGEST: f64 = 366.0 * 86_400.0;
    let text = text.strip_prefix('p').filter(|rest| rest.ends_with(['d', 'h', 'm', 's']))?;
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let mut seconds = 0.0;
    for (mut rest, units) in
        [(date, &[('d', 86_400.0)][..]), (time, &[('h', 3600.0), ('m', 60.0), ('s', 1.0)])]
    {
        for &(unit, length) in units {
            if let Some((count, after)) = rest.split_once(unit) {
                count.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then_some(())?;
                seconds += count.parse::<f64>().ok()? * length;
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    (seconds <= LONGEST).then(|| Duration::from_secs_f64(seconds))
}

fn set(cursor: &mut Cursor) -> Result<Statement> {
    // There are no transactions to isolate.
    if cursor.is_next(&["TRANSACTION"]) || cursor.is_next(&["SESSION", "TRANSACTION"]) {
        cursor.seek(cursor.end());
        return Ok(Statement::Set(Vec::new()));
    }
    let mut assignments = vec![assignment(cursor)?];
    while cursor.take_token(&Token::Comma) {
        assignments.push(assignment(cursor)?);
    }
    Ok(Statement::Set(assignments))
}

fn assignment(cursor: &mut Cursor) -> Result<Assignment> {
    if cursor.take(&["NAMES"]) || cursor.take(&["CHARACTER", "SET"]) {
        let value = Assigned::Text(cursor.value()?);
        if cursor.take(&["COLLATE"]) {
            cursor.value()?;
        }
        return Ok(Assignment { global: false, name: "character_set_client".to_owned(), value });
    }
    let mut global = cursor.take(&["GLOBAL"]);
    let _ = global || cursor.take(&["SESSION"]) || cursor.take(&["LOCAL"]);
    let typed = cursor.name()?.join(".");
    global |= typed.starts_with("@@global.");
    let name =
        ["@@global.", "@@session.", "@@local.", "@@"].iter().find_map(|scope| typed.strip_prefix(scope));
    if !cursor.take_token(&Token::Assignment) && !cursor.take(&["TO"]) {
        cursor.expect_token(&Token::Eq)?;
    }
    let value = assigned(cursor)?;
    Ok(Assignment { global, name: name.unwrap_or(&typed).to_owned(), value })
}

fn assigned(cursor: &mut Cursor) -> Result<Assigned> {
    if cursor.take(&["DEFAULT"]) {
        return Ok(Assigned::Default);
    }
    let start = cursor.position();
    let is_variable = matches!(cursor.peek(), Token::Word(word) if word.value.starts_with('@'));
    match cursor.value() {
        Ok(text) if !is_variable && matches!(cursor.peek(), Token::Comma | Token::EOF) => {
            Ok(Assigned::Text(text))
        }
        _ => {
            cursor.seek(start);
            Ok(Assigned::Query(Box::new(cursor.expression_as_query()?)))
        }
    }
}

fn row_filter(cursor: &mut Cursor) -> Result<Option<RowFilter>> {
    if cursor.take(&["LIKE"]) {
        return Ok(Some(RowFilter::Like(cursor.string()?)));
    } else if !cursor.take(&["WHERE"]) {
        return Ok(None);
    }
    let condition = text::render(cursor.slice(cursor.position(), cursor.end()))?;
    cursor.seek(cursor.end());
    Ok(Some(RowFilter::Where(condition)))
}

/// `FROM table [FROM database]`.
fn shown_table(cursor: &mut Cursor) -> Result<Name> {
    let Some(table) = from(cursor)? else { return cursor.expected("FROM") };
    Ok([from(cursor)?.unwrap_or_default(), table].concat())
}

fn from(cursor: &mut Cursor) -> Result<Option<Name>> {
    (cursor.take(&["FROM"]) || cursor.take(&["IN"])).then(|| cursor.name()).transpose()
}

fn show(cursor: &mut Cursor) -> Result<Show> {
    let full = cursor.take(&["FULL"]);
    let global = cursor.take(&["GLOBAL"]);
    cursor.take(&["SESSION"]);
    Ok(if cursor.take(&["VARIABLES"]) {
        Show::Variables { global }
    } else if cursor.take(&["PROFILE"]) {
        Show::Profile
    } else if cursor.take(&["TABLES"]) {
        Show::Tables { database: from(cursor)?, full }
    } else if cursor.take(&["DATABASES"]) || cursor.take(&["SCHEMAS"]) {
        Show::Databases { catalog: from(cursor)?.map(|name| name.join(".")) }
    } else if cursor.take(&["CACHED", "TABLES"]) {
        Show::CachedTables
    } else if cursor.take(&["CATALOGS"]) {
        Show::Catalogs
    } else if cursor.take(&["COLUMNS"]) || cursor.take(&["FIELDS"]) {
        Show::Columns { table: shown_table(cursor)?, full }
    } else if ["KEYS", "INDEX", "INDEXES"].iter().any(|word| cursor.take(&[word])) {
        Show::Keys(shown_table(cursor)?)
    } else if cursor.take(&["TABLE", "STATUS"]) {
        Show::TableStatus { database: from(cursor)? }
    } else if cursor.take(&["CHARACTER", "SET"]) || cursor.take(&["CHARSET"]) {
        Show::CharacterSets
    } else if cursor.take(&["COLLATION"]) {
        Show::Collations
    } else if cursor.take(&["ENGINES"]) {
        Show::Engines
    } else if cursor.take(&["STATUS"]) {
        Show::Status
    } else if cursor.take(&["CREATE", "TABLE"]) || cursor.take(&["CREATE", "VIEW"]) {
        Show::CreateTable(cursor.name()?)
    } else if cursor.take(&["CREATE", "CATALOG"]) {
        Show::CreateCatalog(cursor.name()?.join("."))
    } else if cursor.take(&["STATS"]) {
        Show::Stats(cursor.name()?)
    } else if cursor.take(&["WARNINGS"]) {
        Show::Warnings
    } else {
        return cursor
            .expected("VARIABLES, PROFILE, TABLES, DATABASES, CATALOGS, COLUMNS, CREATE TABLE or STATS");
    })
}

fn update(cursor: &mut Cursor) -> Result<Statement> {
    let table = cursor.name()?.join(".");
    if !matches!(table.as_str(), "be_configs" | "information_schema.be_configs") {
        refuse!("cannot update {table}: UPDATE works on be_configs only");
    }
    cursor.expect(&["SET"])?;
    let equality = |cursor: &mut Cursor| {
        let column = cursor.word()?.to_uppercase();
        cursor.expect_token(&Token::Eq).map(|()| column)
    };
    if equality(cursor)? != "VALUE" {
        refuse!("only the VALUE of be_configs can be set");
    }
    let value = cursor.value()?;
    let mut name = None;
    let mut node = None;
    let mut more = cursor.take(&["WHERE"]);
    while more {
        match equality(cursor)?.as_str() {
            "NAME" if name.is_none() => name = Some(cursor.string()?),
            "BE_ID" if node.is_none() => node = Some(number(cursor)?),
            _ => refuse!(
                "an update of be_configs takes WHERE NAME = '...' [AND BE_ID = N], and no other condition"
            ),
        }
        more = cursor.take(&["AND"]);
    }
    let Some(name) = name else {
        refuse!("an update of be_configs must name one setting: add WHERE NAME = '...'")
    };
    Ok(Statement::UpdateConfig { name, value, node })
}
