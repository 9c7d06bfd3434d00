//! `SET`, `@@variables`, and the little that MySQL clients expect a server to keep for them.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArguments, Value};

use super::{Output, Session};
use crate::error::refuse;
use crate::statement::{Assigned, Assignment, Transaction};
use crate::storage::Access;

pub(crate) const SERVER_VERSION: &str = concat!("8.0.33-lakecache-", env!("CARGO_PKG_VERSION"));
#[cfg(feature = "program")]
pub(crate) const MAX_PACKET_BYTES: usize = 16 << 20;

/// Variables that clients read or set when they connect. A new value is accepted, and changes nothing.
const FOR_CLIENTS: &[(&str, &str)] = &[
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
const SQL_MODE: &str = "PIPES_AS_CONCAT,ONLY_FULL_GROUP_BY";

/// The modes that would give a query another meaning. The others concern writes and warnings that we do not have.
const REFUSED_MODES: [&str; 8] = [
    "ANSI",
    "ANSI_QUOTES",
    "DOUBLE_LITERAL",
    "GROUP_CONCAT_LEGACY",
    "HIGH_NOT_PRECEDENCE",
    "MODE_DOUBLE_LITERAL",
    "NO_BACKSLASH_ESCAPES",
    "SORT_NULLS_LAST",
];

const DISTRIBUTED: &str = "enable_distributed_query";

/// Options by which a client could make the process start any number of tasks, or allocate any amount.
const REMOTE_LIMITS: [(&str, usize); 2] =
    [("datafusion.execution.target_partitions", 1024), ("datafusion.execution.batch_size", 1 << 20)];

/// The session as its client sees it.
#[derive(Default)]
pub(super) struct Client {
    connection: u32,
    user: String,
    manual_commit: bool,
    began: bool,
    /// It wrote something that it believes it could roll back.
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
        self.wrote = self.manual_commit || self.began;
    }
}

impl Session {
    pub(super) async fn set(&self, assignments: &[Assignment]) -> Result<Output> {
        for Assignment { global, name, value } in assignments {
            let value = match value {
                Assigned::Default => None,
                Assigned::Text(text) => Some(text.clone()),
                Assigned::Query(query) => {
                    Some(self.evaluate(query).await?.pop().flatten().unwrap_or("NULL".to_owned()))
                }
            };
            let value = value.as_deref();
            match name.as_str() {
                _ if name.starts_with('@') => refuse!("user variables such as {name} are not supported"),
                _ if FOR_CLIENTS.iter().any(|(known, _)| known == name) => {
                    let is_unicode =
                        |set: &str| set.starts_with("utf8") || matches!(set, "null" | "binary" | "ascii");
                    if let Some(set) = value
                        .filter(|set| name.starts_with("character_set") && !is_unicode(&set.to_lowercase()))
                    {
                        refuse!("the character set {set} is not supported: all text is utf8mb4");
                    }
                }
                "autocommit" => {
                    let is_off = value
                        .is_some_and(|value| ["0", "off", "false"].contains(&value.to_lowercase().as_str()));
                    self.client.lock().manual_commit = is_off;
                }
                "sql_mode" => {
                    let modes = value.unwrap_or_default().to_uppercase();
                    if let Some(mode) = modes.split(',').find(|mode| REFUSED_MODES.contains(&mode.trim())) {
                        refuse!(
                            "the sql_mode {mode} is not supported: queries are always read as {SQL_MODE}"
                        );
                    }
                }
                _ if *global
                    && (["time_zone", "sql_select_limit", DISTRIBUTED].contains(&name.as_str())
                        || name.starts_with("datafusion.")) =>
                {
                    refuse!("{name} belongs to a session: leave out GLOBAL")
                }
                DISTRIBUTED => {
                    self.client.lock().runs_alone = match value.map(str::to_lowercase).as_deref() {
                        None | Some("1" | "on" | "true") => false,
                        Some("0" | "off" | "false") => true,
                        Some(other) => refuse!("{name} must be true or false, not {other:?}"),
                    };
                }
                "sql_select_limit" => {
                    let Ok(rows) = value.map(str::parse::<u64>).transpose() else {
                        refuse!("{name} must be a number of rows, or DEFAULT");
                    };
                    let rows = rows.filter(|&rows| rows < i64::MAX as u64);
                    self.client.lock().select_limit = rows.and_then(|rows| rows.try_into().ok());
                }
                "time_zone" => self.set_option("datafusion.execution.time_zone", value)?,
                _ if name.starts_with("datafusion.") => self.set_option(name, value)?,
                _ if *global => {
                    self.set_on_node(name, value)?;
                    // As in StarRocks, this session sees the change too. Not every setting is a variable.
                    let _ = self.scans.variables.set(&self.cache().settings(), name, None);
                }
                _ => self.scans.variables.set(&self.cache().settings(), name, value)?,
            }
        }
        Ok(Output::DONE)
    }

    fn set_option(&self, name: &str, value: Option<&str>) -> Result<()> {
        use datafusion::config::ConfigField;
        let number = value.and_then(|value| value.parse::<usize>().ok());
        if let Some((_, limit)) = REMOTE_LIMITS.iter().find(|(limited, _)| *limited == name)
            && self.scans.access == Access::Remote
            && number.is_some_and(|number| number > *limit)
        {
            refuse!("{name} cannot be above {limit} for a remote client");
        }
        match (name, value) {
            ("datafusion.execution.batch_size", _) if number == Some(0) => refuse!("{name} cannot be 0"),
            ("datafusion.execution.time_zone", Some(zone))
                if zone.parse::<datafusion::arrow::array::timezone::Tz>().is_err() =>
            {
                refuse!("{zone:?} is no time zone: write one such as '+08:00' or 'Europe/Oslo'")
            }
            _ => {}
        }
        let state = self.context.state_ref();
        let mut state = state.write();
        let options = state.config_mut().options_mut();
        value.map_or(Ok(()), |value| options.set(name, value))?;
        if value.is_none() { ConfigField::reset(options, name) } else { Ok(()) }
    }

    /// Every statement commits by itself.
    pub(super) fn transaction(&self, step: Transaction) -> Result<Output> {
        let mut client = self.client.lock();
        client.began = matches!(step, Transaction::Begin);
        if std::mem::take(&mut client.wrote) && matches!(step, Transaction::Rollback) {
            refuse!(
                "cannot roll back: there are no transactions, and each INSERT was committed when it ended"
            );
        }
        Ok(Output::DONE)
    }

    pub(super) fn variables(&self, global: bool) -> BTreeMap<String, String> {
        let node = self.cache().settings();
        let settings = if global { node.list() } else { self.scans.variables.applied_to(&node).list() };
        let ours = settings
            .into_iter()
            .filter(|setting| setting.per_read)
            .map(|setting| (setting.name, setting.value));
        let zone = self.context.state_ref().read().config_options().execution.time_zone.clone();
        let is_distributed = global || !self.client.lock().runs_alone;
        let select_limit = self.client.lock().select_limit.filter(|_| !global);
        let others = [
            ("sql_mode", SQL_MODE.to_owned()),
            ("sql_select_limit", select_limit.map_or(i64::MAX.to_string(), |rows| rows.to_string())),
            (DISTRIBUTED, is_distributed.to_string()),
            ("autocommit", u8::from(!self.client.lock().manual_commit).to_string()),
            ("time_zone", zone.unwrap_or_else(|| "+00:00".to_owned())),
        ];
        let fixed = FOR_CLIENTS.iter().map(|&(name, value)| (name, value.to_owned()));
        ours.chain(others).chain(fixed).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// Replaces `@@name`, `DATABASE()` and their like with their values.
    pub(super) fn substitute(&self, expr: &mut Expr) -> Result<()> {
        let value = match &*expr {
            Expr::Identifier(name) if name.quote_style.is_none() && name.value.starts_with("@@") => {
                self.variable(&name.value[2..], false)?
            }
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value.starts_with("@@") => {
                self.variable(&parts[1].value, parts[0].value.eq_ignore_ascii_case("@@global"))?
            }
            Expr::Function(call)
                if matches!(&call.args, FunctionArguments::None)
                    || matches!(&call.args, FunctionArguments::List(list) if list.args.is_empty()) =>
            {
                match call.name.to_string().to_lowercase().as_str() {
                    "database" | "schema" => Value::SingleQuotedString(self.scope().1),
                    "catalog" => Value::SingleQuotedString(self.scope().0),
                    "version" => Value::SingleQuotedString(SERVER_VERSION.to_owned()),
                    "user" | "current_user" if !matches!(call.args, FunctionArguments::None) => {
                        Value::SingleQuotedString(self.client.lock().user.clone())
                    }
                    "connection_id" => Value::Number(self.client.lock().connection.to_string(), false),
                    _ => return Ok(()),
                }
            }
            _ => return Ok(()),
        };
        *expr = Expr::value(value);
        Ok(())
    }

    fn variable(&self, name: &str, global: bool) -> Result<Value> {
        let value = self.variables(global).remove(&name.to_lowercase());
        let Some(value) = value.or_else(|| self.cache().settings().get(name).ok()) else {
            refuse!("unknown variable @@{name}: SHOW VARIABLES lists them");
        };
        Ok(if value.parse::<i64>().is_ok() {
            Value::Number(value, false)
        } else {
            Value::SingleQuotedString(value)
        })
    }
}
