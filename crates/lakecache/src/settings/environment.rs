//! Settings from `LAKECACHE_<NAME>` variables.

use std::ffi::OsString;

use super::{Settings, full_name, invalid};
use crate::error::Result;

const PREFIX: &str = "LAKECACHE_";

/// Each may also end in `_FILE`.
const SECRETS: [&str; 5] =
    ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ADMIN_TOKEN", "MYSQL_PASSWORD", "CLUSTER_SECRET"];

/// What the programs and their scripts read for themselves, besides all that begins with `TEST_`.
const PROGRAM_VARIABLES: [&str; 5] = ["ADMIN_URL", "BIN_DIR", "LOG", "LOG_FORMAT", "TOOLS_DIR"];

impl Settings {
    /// Applies the process's `LAKECACHE_<NAME>` variables. A bad value or an unknown name is refused.
    pub fn with_env(self) -> Result<Self> {
        self.with_variables(std::env::vars_os())
    }

    pub(super) fn with_variables(
        mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(PREFIX).filter(|name| !has_another_use(name)) else {
                continue;
            };
            let name = full_name(name, &variable)?;
            let value = value.to_str().ok_or_else(|| invalid(format!("{variable} is not UTF-8 text")))?;
            self.assign(name, value, &variable)?;
        }
        Ok(self)
    }
}

fn has_another_use(name: &str) -> bool {
    SECRETS.contains(&name.strip_suffix("_FILE").unwrap_or(name))
        || PROGRAM_VARIABLES.contains(&name)
        || name.starts_with("TEST_")
        || is_service_link(name)
}

/// Kubernetes describes a service named `lakecache` or `lakecache-*` to every pod, under our prefix.
fn is_service_link(name: &str) -> bool {
    name.ends_with("SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

/// The variable that holds the secret, if `name` tries to set one.
pub(super) fn secret_variable(name: &str) -> Option<String> {
    let name = name.to_ascii_uppercase();
    let name = name.strip_prefix(PREFIX).unwrap_or(&name);
    SECRETS.contains(&name).then(|| format!("{PREFIX}{name}"))
}
