//! `SET`.

use datafusion::error::Result;

use super::client::{DISTRIBUTED, FOR_CLIENTS, SQL_MODE};
use super::{Output, Session, query, system};
use crate::error::refuse;
use crate::statement::{Assigned, Assignment};
use crate::storage::Access;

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

/// Options by which a client could make the process start any number of tasks, or allocate any amount.
const REMOTE_LIMITS: [(&str, usize); 2] =
    [("datafusion.execution.target_partitions", 1024), ("datafusion.execution.batch_size", 1 << 20)];

pub(super) async fn run(session: &Session, assignments: &[Assignment]) -> Result<Output> {
    for Assignment { global, name, value } in assignments {
        let value = match value {
            Assigned::Default => None,
            Assigned::Text(text) => Some(text.clone()),
            Assigned::Query(query) => {
                Some(query::evaluate(session, query).await?.pop().flatten().unwrap_or("NULL".to_owned()))
            }
        };
        let value = value.as_deref();
        match name.as_str() {
            _ if name.starts_with('@') => refuse!("user variables such as {name} are not supported"),
            _ if FOR_CLIENTS.iter().any(|(known, _)| known == name) => {
                let is_unicode =
                    |set: &str| set.starts_with("utf8") || matches!(set, "null" | "binary" | "ascii");
                if let Some(set) =
                    value.filter(|set| name.starts_with("character_set") && !is_unicode(&set.to_lowercase()))
                {
                    refuse!("the character set {set} is not supported: all text is utf8mb4");
                }
            }
            "autocommit" => {
                let is_off =
                    value.is_some_and(|value| ["0", "off", "false"].contains(&value.to_lowercase().as_str()));
                session.client.lock().manual_commit = is_off;
            }
            "sql_mode" => {
                let modes = value.unwrap_or_default().to_uppercase();
                if let Some(mode) = modes.split(',').find(|mode| REFUSED_MODES.contains(&mode.trim())) {
                    refuse!("the sql_mode {mode} is not supported: queries are always read as {SQL_MODE}");
                }
            }
            _ if *global
                && (["time_zone", "sql_select_limit", DISTRIBUTED].contains(&name.as_str())
                    || name.starts_with("datafusion.")) =>
            {
                refuse!("{name} belongs to a session: leave out GLOBAL")
            }
            DISTRIBUTED => {
                session.client.lock().runs_alone = match value.map(str::to_lowercase).as_deref() {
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
                session.client.lock().select_limit = rows.and_then(|rows| rows.try_into().ok());
            }
            "time_zone" => set_option(session, "datafusion.execution.time_zone", value)?,
            _ if name.starts_with("datafusion.") => set_option(session, name, value)?,
            _ if *global => {
                system::set_on_node(session, name, value)?;
                // As in StarRocks, this session sees the change too. Not every setting is a variable.
                let _ = session.scans.variables.set(&session.cache().settings(), name, None);
            }
            _ => session.scans.variables.set(&session.cache().settings(), name, value)?,
        }
    }
    Ok(Output::DONE)
}

fn set_option(session: &Session, name: &str, value: Option<&str>) -> Result<()> {
    use datafusion::config::ConfigField;
    let number = value.and_then(|value| value.parse::<usize>().ok());
    if let Some((_, limit)) = REMOTE_LIMITS.iter().find(|(limited, _)| *limited == name)
        && session.scans.access == Access::Remote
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
    let state = session.context.state_ref();
    let mut state = state.write();
    let options = state.config_mut().options_mut();
    value.map_or(Ok(()), |value| options.set(name, value))?;
    if value.is_none() { ConfigField::reset(options, name) } else { Ok(()) }
}
