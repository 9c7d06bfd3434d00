//! What MySQL clients expect a server to keep for them: `@@variables`, and the state of a transaction.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArguments, Value};

use super::{Output, Session};
use crate::error::refuse;
use crate::statement::Transaction;

pub(crate) const SERVER_VERSION: &str = concat!("8.0.33-lakecache-", env!("CARGO_PKG_VERSION"));

#[cfg(feature = "program")]
pub(crate) const MAX_PACKET_BYTES: usize = 16 << 20;

/// Variables that clients read or set when they connect. A new value is accepted, and changes nothing.
pub(super) const FOR_CLIENTS: &[(&str, &str)] = &[
    ("auto_increment_increment", "1"),
    ("character_set_client", "utf8mb4"),
    ("character_set_connection", "utf8mb4"),
    ("character_set_database", "utf8mb4"),
    ("character_set_results", "utf8mb4"),
    ("character_set_server", "utf8mb4"),
    ("collation_connection", "utf8mb4_bin"),
    ("collation_database", "utf8mb4_bin"),
    ("collation_server", "utf8mb4_bin"),
    ("enable_profile", "true"),
    ("init_connect", ""),
    ("interactive_timeout", "28800"),
    ("license", "Apache-2.0"),
    ("lower_case_table_names", "1"),
    ("max_allowed_packet", "16777216"),
    ("net_buffer_length", "16384"),
    ("net_read_timeout", "600"),
    ("net_write_timeout", "600"),
    ("performance_schema", "0"),
    ("query_cache_size", "0"),
    ("query_cache_type", "OFF"),
    ("sql_auto_is_null", "0"),
    ("sql_safe_updates", "0"),
    ("system_time_zone", "UTC"),
    ("transaction_isolation", "READ-COMMITTED"),
    ("transaction_read_only", "0"),
    ("tx_isolation", "READ-COMMITTED"),
    ("tx_read_only", "0"),
    ("version", SERVER_VERSION),
    ("version_comment", "lakecache-sql"),
    ("wait_timeout", "28800"),
];

/// How queries are read, whatever a client sets.
pub(super) const SQL_MODE: &str = "PIPES_AS_CONCAT,ONLY_FULL_GROUP_BY";

pub(super) const DISTRIBUTED: &str = "enable_distributed_query";

/// The part of a session's state that belongs to its client's connection.
#[derive(Default)]
pub(super) struct Client {
    connection: u32,
    user: String,
    pub manual_commit: bool,
    in_transaction: bool,
    /// It has written inside a transaction, so a `ROLLBACK` must fail.
    wrote: bool,
    /// `enable_distributed_query` is false.
    pub runs_alone: bool,
    /// `sql_select_limit`.
    pub select_limit: Option<usize>,
}

impl Client {
    #[cfg(feature = "program")]
    pub fn new(connection: u32, user: &str) -> Self {
        Self { connection, user: user.to_owned(), ..Self::default() }
    }

    pub fn note_write(&mut self) {
        self.wrote = self.manual_commit || self.in_transaction;
    }
}

/// Every statement commits by itself.
pub(super) fn transaction(session: &Session, step: Transaction) -> Result<Output> {
    let mut client = session.client.lock();
    client.in_transaction = matches!(step, Transaction::Begin);
    if std::mem::take(&mut client.wrote) && matches!(step, Transaction::Rollback) {
        refuse!("cannot roll back: there are no transactions, and each INSERT was committed when it ended");
    }
    Ok(Output::DONE)
}

pub(super) fn all_variables(session: &Session, global: bool) -> BTreeMap<String, String> {
    let node = session.cache().settings();
    let settings = if global { node.list() } else { session.scans.variables.applied_to(&node).list() };
    let ours =
        settings.into_iter().filter(|setting| setting.per_read).map(|setting| (setting.name, setting.value));
    let zone = session.context.state_ref().read().config_options().execution.time_zone.clone();
    let is_distributed = global || !session.client.lock().runs_alone;
    let select_limit = session.client.lock().select_limit.filter(|_| !global);
    let others = [
        ("sql_mode", SQL_MODE.to_owned()),
        ("sql_select_limit", select_limit.map_or(i64::MAX.to_string(), |rows| rows.to_string())),
        (DISTRIBUTED, is_distributed.to_string()),
        ("autocommit", u8::from(!session.client.lock().manual_commit).to_string()),
        ("time_zone", zone.unwrap_or_else(|| "+00:00".to_owned())),
    ];
    let fixed = FOR_CLIENTS.iter().map(|&(name, value)| (name, value.to_owned()));
    ours.chain(others).chain(fixed).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Replaces `@@name`, `DATABASE()` and their like with their values.
pub(super) fn substitute_variable(session: &Session, expr: &mut Expr) -> Result<()> {
    let value = match &*expr {
        Expr::Identifier(name) if name.quote_style.is_none() && name.value.starts_with("@@") => {
            variable_value(session, &name.value[2..], false)?
        }
        Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value.starts_with("@@") => {
            variable_value(session, &parts[1].value, parts[0].value.eq_ignore_ascii_case("@@global"))?
        }
        Expr::Function(call)
            if matches!(&call.args, FunctionArguments::None)
                || matches!(&call.args, FunctionArguments::List(list) if list.args.is_empty()) =>
        {
            match call.name.to_string().to_lowercase().as_str() {
                "database" | "schema" => Value::SingleQuotedString(session.scope().1),
                "catalog" => Value::SingleQuotedString(session.scope().0),
                "version" => Value::SingleQuotedString(SERVER_VERSION.to_owned()),
                "user" | "current_user" if !matches!(call.args, FunctionArguments::None) => {
                    Value::SingleQuotedString(session.client.lock().user.clone())
                }
                "connection_id" => Value::Number(session.client.lock().connection.to_string(), false),
                _ => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    *expr = Expr::value(value);
    Ok(())
}

fn variable_value(session: &Session, name: &str, global: bool) -> Result<Value> {
    let value = all_variables(session, global).remove(&name.to_lowercase());
    let Some(value) = value.or_else(|| session.cache().settings().get(name).ok()) else {
        refuse!("unknown variable @@{name}: SHOW VARIABLES lists them");
    };
    Ok(if value.parse::<i64>().is_ok() {
        Value::Number(value, false)
    } else {
        Value::SingleQuotedString(value)
    })
}
