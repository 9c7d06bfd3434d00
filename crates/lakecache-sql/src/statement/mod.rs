//! Statements as StarRocks and MySQL users write them. What is not ours goes to DataFusion's parser.

mod as_of;
mod control;
mod cursor;
mod define;
mod grammar;
mod limits;
mod text;

use std::time::Duration;

use datafusion::error::Result;
use datafusion::sql::parser::{CreateExternalTable, Statement as DataFusionStatement};

pub(crate) use as_of::AsOfClause;
use cursor::Cursor;
#[cfg(feature = "program")]
pub(crate) use text::split_at_placeholders;
pub(crate) use text::{Script, quote_name, quote_string};

use crate::error::{from_panic, refuse};

/// A dotted name, in lower case.
pub(crate) type Name = Vec<String>;

pub(crate) enum Statement {
    /// A query, `INSERT` or `COPY`.
    Engine(Parsed),
    Explain {
        analyze: bool,
        verbose: bool,
        tree: bool,
        statement: Box<Statement>,
    },
    CacheSelect {
        query: Parsed,
        pin: Option<Duration>,
        verbose: bool,
    },
    Create(Create),
    Drop {
        kind: Kind,
        name: Name,
        if_exists: bool,
    },
    Analyze(Name),
    Refresh(Name),
    Uncache(Name),
    Use(Name),
    UseCatalog(String),
    Set(Vec<Assignment>),
    UpdateConfig {
        name: String,
        value: String,
        node: Option<u64>,
    },
    Show {
        what: Show,
        filter: Option<RowFilter>,
    },
    Transaction(Transaction),
    /// Cancels another connection's statement, or ends the connection.
    #[cfg_attr(not(feature = "program"), allow(dead_code))]
    Kill {
        connection: u32,
        query_only: bool,
    },
}

/// A statement for DataFusion's planner.
#[derive(Debug, Clone)]
pub(crate) struct Parsed {
    /// With quoted names in lower case, as the planner makes the others.
    pub folded: DataFusionStatement,
    /// For the names of its result's columns.
    pub as_typed: DataFusionStatement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Catalog,
    Database,
    Table,
    View,
}

pub(crate) struct Create {
    pub name: Name,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub object: Object,
}

/// `tail` is what follows the name, as it is to be stored.
pub(crate) enum Object {
    Catalog { properties: Vec<(String, String)> },
    Database,
    ExternalTable { definition: CreateExternalTable, tail: String },
    NativeTable(NativeTable),
    View { columns: Vec<String>, query: Parsed, tail: String },
}

pub(crate) struct NativeTable {
    /// With its parentheses.
    pub columns: Option<String>,
    pub partition_by: Vec<String>,
    /// Inside the warehouse. Only stored definitions give it.
    pub folder: Option<String>,
    pub query: Option<Parsed>,
}

pub(crate) struct Assignment {
    pub global: bool,
    pub name: String,
    pub value: Assigned,
}

pub(crate) enum Assigned {
    Default,
    Text(String),
    /// A query of one value, made from an expression.
    Query(Box<Parsed>),
}

/// Which of its rows a `SHOW` is to give.
pub(crate) enum RowFilter {
    /// A pattern for the first column.
    Like(String),
    /// The text of a condition.
    Where(String),
}

pub(crate) enum Show {
    CachedTables,
    Catalogs,
    CharacterSets,
    Collations,
    Columns { table: Name, full: bool },
    CreateCatalog(String),
    CreateTable(Name),
    Databases { catalog: Option<String> },
    Engines,
    Keys(Name),
    Profile,
    Stats(Name),
    Status,
    TableStatus { database: Option<Name> },
    Tables { database: Option<Name>, full: bool },
    Variables { global: bool },
    Warnings,
}

#[derive(Clone, Copy)]
pub(crate) enum Transaction {
    Begin,
    Commit,
    Rollback,
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Catalog { .. } => Kind::Catalog,
            Self::Database => Kind::Database,
            Self::ExternalTable { .. } | Self::NativeTable(_) => Kind::Table,
            Self::View { .. } => Kind::View,
        }
    }
}

impl Statement {
    pub fn parse(sql: &str) -> Result<Self> {
        std::panic::catch_unwind(|| Self::parse_unguarded(sql)).map_err(from_panic)?
    }

    fn parse_unguarded(sql: &str) -> Result<Self> {
        let mut statements = Script::new(sql).statements();
        let Some(sql) = statements.next() else { refuse!("the statement is empty") };
        if statements.next().is_some() {
            refuse!("syntax error: expected one statement, and found several");
        }
        let tokens = text::tokenize(sql)?;
        let mut cursor = Cursor::new(&tokens)?;
        let statement = Self::read(&mut cursor)?;
        cursor.expect_end()?;
        Ok(statement)
    }

    fn read(cursor: &mut Cursor) -> Result<Self> {
        if !cursor.take(&["EXPLAIN"]) {
            return Self::read_plain(cursor);
        }
        let analyze = cursor.take(&["ANALYZE"]) && !cursor.is_next(&["TABLE"]);
        if cursor.is_next(&["TABLE"]) {
            cursor.back();
        }
        let verbose = cursor.take(&["VERBOSE"]) || cursor.take(&["COSTS"]);
        let tree = cursor.take(&["FORMAT", "TREE"]);
        Ok(Self::Explain { analyze, verbose, tree, statement: Box::new(Self::read_plain(cursor)?) })
    }

    fn read_plain(cursor: &mut Cursor) -> Result<Self> {
        if cursor.take(&["CREATE"]) {
            return define::create(cursor).map(Self::Create);
        } else if cursor.take(&["DROP"]) {
            return define::drop(cursor);
        }
        match control::read(cursor)? {
            Some(statement) => Ok(statement),
            None => cursor.parse_until(cursor.end()).map(Self::Engine),
        }
    }
}
