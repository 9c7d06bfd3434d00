//! Settings: one flat set of names, to which each crate adds its own with
//! [`declare_settings!`](crate::declare_settings).
//!
//! The file, variables, flags, the admin API and SQL all end in one assignment, which changes nothing if it
//! fails. An error names the setting as the user spelled it.

mod declare;
mod environment;
mod file;
#[cfg(test)]
mod fuzz;
mod machine;
mod table;
#[cfg(test)]
mod tests;
pub mod types;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use declare::{Declaration, Scope, Table, tables};
/// The registry that [`declare_settings!`](crate::declare_settings) expands to.
pub use inventory;
pub(crate) use machine::memory_bytes as machine_memory_bytes;
pub use types::{EvictionPolicy, Globs, PopulateMode, Size};

use crate::error::{Error, ErrorKind, Result};

/// How a cache is set up. `docs/settings.md` lists the names.
///
/// ```
/// # fn main() -> lakecache::Result<()> {
/// let settings = lakecache::Settings::default()
///     .with("datacache_mem_size", "1.5 gb")?
///     .with("metadata_ttl_seconds", "60")?;
/// assert_eq!(settings.get("datacache_mem_size")?, "1536M");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Settings {
    core: table::Values,
    /// The values of each other crate that has had one of its settings assigned.
    extensions: Vec<Arc<dyn Any + Send + Sync>>,
    /// The text given for settings of crates that this program does not link. It has no effect.
    unlinked: BTreeMap<&'static str, String>,
    /// For each setting that was given, how and where it was spelled.
    given: BTreeMap<&'static str, String>,
}

/// One row of a listing of the settings.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingInfo {
    /// The full name.
    pub name: &'static str,
    /// Other names that are accepted for it.
    pub aliases: &'static [&'static str],
    /// Its heading on the reference page.
    pub group: &'static str,
    /// What it does.
    pub meaning: &'static str,
    /// The name of its type.
    pub type_name: &'static str,
    /// The value in effect.
    pub value: String,
    /// Its default.
    pub default: &'static str,
    /// Whether it changes without a restart.
    pub mutable: bool,
    /// Whether it is also an option of a single read and a SQL session variable.
    pub per_read: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            core: table::DEFAULTS.clone(),
            extensions: Vec::new(),
            unlinked: BTreeMap::new(),
            given: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Sets one setting from text, as the file would. The name may be an alias, in any letter case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.assign(full_name(name, name)?, value, name.trim())
    }

    /// Like [`set`](Self::set), for chaining.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Sets `datacache_disk_path` from paths, which may hold `;` or bytes that are not UTF-8.
    #[must_use]
    pub fn with_directories(mut self, directories: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.core.datacache_disk_path.0 = directories.into_iter().map(Into::into).collect();
        self.given.insert("datacache_disk_path", "datacache_disk_path".to_owned());
        self
    }

    /// The value in effect, as text that [`set`](Self::set) accepts. It is empty for an unset one.
    pub fn get(&self, name: &str) -> Result<String> {
        let name = full_name(name, name)?;
        Ok(match declare::find(name) {
            Some(declaration) => (declaration.show)(self),
            None => self.unlinked.get(name).cloned().unwrap_or_default(),
        })
    }

    /// Checks the settings against each other. A cache does this when it starts and at each change.
    pub fn validate(&self) -> Result<()> {
        let safe = self.datacache_disk_safe_level();
        if self.datacache_disk_low_level() >= safe {
            return Err(self.conflict(
                "datacache_disk_low_level",
                "must be below",
                "datacache_disk_safe_level",
            ));
        }
        if safe >= self.datacache_disk_high_level() {
            return Err(self.conflict(
                "datacache_disk_safe_level",
                "must be below",
                "datacache_disk_high_level",
            ));
        }
        if self.max_inflight_bytes() < self.datacache_block_size() {
            return Err(self.conflict("max_inflight_bytes", "must be at least", "datacache_block_size"));
        }
        let paths = self.datacache_disk_path();
        if let Some((_, path)) = paths.iter().enumerate().find(|(index, path)| paths[..*index].contains(path))
        {
            return Err(invalid(format!("{} lists {path:?} twice", self.spelling("datacache_disk_path"))));
        }
        Ok(())
    }

    /// These settings after one change to a running cache.
    pub fn changed_live(&self, name: &str, value: &str) -> Result<Self> {
        if declaration(name)?.scope == Scope::Fixed {
            let name = name.trim();
            return Err(invalid(format!(
                "{name} cannot change while the cache runs: set it in the file or with --set, and restart"
            )));
        }
        let changed = self.clone().with(name, value)?;
        changed.validate()?;
        Ok(changed)
    }

    /// Whether the setting of this full name was given at all, even as its default.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// The row of one setting, found as [`set`](Self::set) finds it.
    pub fn describe(&self, name: &str) -> Result<SettingInfo> {
        Ok(self.info(declaration(name)?))
    }

    /// Every setting of this program, in the order of the reference page.
    pub fn list(&self) -> Vec<SettingInfo> {
        declare::declarations().map(|declaration| self.info(declaration)).collect()
    }

    /// The values that [`declare_settings!`](crate::declare_settings) stored for a crate, if any.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        self.extensions.iter().find_map(|values| values.downcast_ref())
    }

    /// Stores a crate's values for [`declare_settings!`](crate::declare_settings).
    pub fn set_extension<T: Any + Send + Sync>(&mut self, values: T) {
        self.extensions.retain(|earlier| !earlier.is::<T>());
        self.extensions.push(Arc::new(values));
    }

    fn info(&self, declaration: &Declaration) -> SettingInfo {
        SettingInfo {
            name: declaration.name,
            aliases: declaration.aliases,
            group: declaration.group,
            meaning: declaration.meaning,
            type_name: declaration.type_name,
            value: (declaration.show)(self),
            default: declaration.default,
            mutable: declaration.scope != Scope::Fixed,
            per_read: declaration.scope == Scope::PerRead,
        }
    }

    /// Assigns the setting of the full name `name`, which the user wrote as `spelling`.
    fn assign(&mut self, name: &'static str, value: &str, spelling: &str) -> Result<()> {
        let value = unquote(value.trim());
        if let Some(declaration) = declare::find(name) {
            (declaration.assign)(self, value).map_err(|expected| {
                invalid(format!("{spelling} cannot be {:?}: {expected}", shorten(value)))
            })?;
        } else {
            self.unlinked.insert(name, value.to_owned());
        }
        self.given.insert(name, spelling.to_owned());
        Ok(())
    }

    fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        self.given.get(name).map_or(name, String::as_str)
    }

    fn conflict(&self, first: &str, rule: &str, second: &str) -> Error {
        let [first, second] = [first, second]
            .map(|name| format!("{} = {}", self.spelling(name), self.get(name).unwrap_or_default()));
        invalid(format!("{first} {rule} {second}"))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = declare::declarations().filter(|declaration| self.is_given(declaration.name));
        f.debug_map().entries(given.map(|declaration| (declaration.name, (declaration.show)(self)))).finish()
    }
}

/// The full name of the setting `name`, which the user wrote as `spelling`.
fn full_name(name: &str, spelling: &str) -> Result<&'static str> {
    let declared = declare::find(name).map(|declaration| declaration.name);
    if let Some(name) = declared.or_else(|| declare::find_in_any_crate(name)) {
        return Ok(name);
    }
    let name = shorten(name.trim());
    let hint = if let Some(variable) = environment::secret_variable(name) {
        format!("a secret comes from the variable {variable}, or a file named by {variable}_FILE")
    } else if let Some(near) = declare::nearest(name) {
        format!("did you mean {near}?")
    } else {
        "docs/settings.md lists them all".to_owned()
    };
    Err(invalid(format!("{:?} is not a setting: {hint}", shorten(spelling.trim()))))
}

fn declaration(name: &str) -> Result<&'static Declaration> {
    let name = full_name(name, name)?;
    declare::find(name).ok_or_else(|| {
        invalid(format!("{name} is a setting of another lakecache program, and has no effect here"))
    })
}

fn unquote(text: &str) -> &str {
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner: &&str| !inner.contains(quote));
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

/// As much of the user's text as a message has room for.
fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidSetting, message)
}
