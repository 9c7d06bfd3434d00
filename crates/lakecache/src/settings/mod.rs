//! Settings: one flat set of names, declared once in `table`.
//!
//! Every way in (the file, variables, flags, the admin API, SQL) ends in one assignment, which changes
//! nothing if it fails. A refusal names the setting as the user spelled it.

mod environment;
mod file;
#[cfg(test)]
mod fuzz;
mod globs;
mod machine;
mod names;
#[cfg(test)]
mod reference;
mod size;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

pub use globs::Globs;
pub(crate) use machine::memory_bytes as machine_memory_bytes;
pub use size::Size;
use table::{DECLARATIONS, Values};
pub use value::{EvictionPolicy, PopulateMode};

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
    values: Values,
    /// For each setting that was given, how and where it was spelled.
    given: BTreeMap<&'static str, String>,
}

/// When a setting can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scope {
    Fixed,
    Live,
    /// Live, and also an option of a single read and a SQL session variable.
    PerRead,
}

struct Declaration {
    name: &'static str,
    aliases: &'static [&'static str],
    group: &'static str,
    meaning: &'static str,
    type_name: &'static str,
    default: &'static str,
    scope: Scope,
    /// Fails with what was expected.
    assign: fn(&mut Values, &str) -> Result<(), String>,
    show: fn(&Settings) -> String,
}

/// One row of a listing of the settings.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingInfo {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub group: &'static str,
    pub meaning: &'static str,
    pub type_name: &'static str,
    pub value: String,
    pub default: &'static str,
    /// Whether it changes without a restart.
    pub mutable: bool,
    /// Whether it is also an option of a single read and a SQL session variable.
    pub per_read: bool,
}

impl Default for Settings {
    fn default() -> Self {
        static DEFAULTS: LazyLock<Values> = LazyLock::new(Values::defaults);
        Self { values: DEFAULTS.clone(), given: BTreeMap::new() }
    }
}

impl Settings {
    /// Sets one setting from text, as the file would. The name may be an alias, in any letter case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.assign(find(name, name)?, value, name.trim().to_owned())
    }

    /// Like [`set`](Self::set), for chaining.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Sets `datacache_disk_path` from paths, which may hold `;` or bytes that are not UTF-8.
    #[must_use]
    pub fn with_directories(mut self, directories: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.values.datacache_disk_path.0 = directories.into_iter().map(Into::into).collect();
        self.given.insert("datacache_disk_path", "datacache_disk_path".to_owned());
        self
    }

    /// The value in effect, as text that [`set`](Self::set) accepts. It is empty for an unset one.
    pub fn get(&self, name: &str) -> Result<String> {
        Ok((find(name, name)?.show)(self))
    }

    /// Checks the settings against each other. A cache does this when it starts and at each change.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let (low, safe) = (self.datacache_disk_low_level(), self.datacache_disk_safe_level());
        if low >= safe {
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
            return Err(refusal(format!("{} lists {path:?} twice", self.spelling("datacache_disk_path"))));
        }
        Ok(())
    }

    /// These settings after one change to a running cache.
    #[doc(hidden)]
    pub fn changed_live(&self, name: &str, value: &str) -> Result<Self> {
        if find(name, name)?.scope == Scope::Fixed {
            let name = name.trim();
            return Err(refusal(format!(
                "{name} cannot change while the cache runs: set it in the file or with --set, and restart"
            )));
        }
        let changed = self.clone().with(name, value)?;
        changed.validate()?;
        Ok(changed)
    }

    /// Whether the setting of this full name was given at all, even as its default.
    #[doc(hidden)]
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// The row of one setting, found as [`set`](Self::set) finds it.
    #[doc(hidden)]
    pub fn describe(&self, name: &str) -> Result<SettingInfo> {
        find(name, name).map(|declaration| self.info(declaration))
    }

    /// Every setting, in the order of the reference page.
    #[doc(hidden)]
    pub fn list(&self) -> Vec<SettingInfo> {
        DECLARATIONS.iter().map(|declaration| self.info(declaration)).collect()
    }

    fn info(&self, declaration: &Declaration) -> SettingInfo {
        let &Declaration { name, aliases, group, meaning, type_name, default, scope, show, .. } = declaration;
        let (mutable, per_read) = (scope != Scope::Fixed, scope == Scope::PerRead);
        SettingInfo {
            name,
            aliases,
            group,
            meaning,
            type_name,
            value: show(self),
            default,
            mutable,
            per_read,
        }
    }

    fn assign(&mut self, declaration: &Declaration, value: &str, spelling: String) -> Result<()> {
        let value = unquote(value.trim());
        (declaration.assign)(&mut self.values, value)
            .map_err(|expected| refusal(format!("{spelling} cannot be {:?}: {expected}", shorten(value))))?;
        self.given.insert(declaration.name, spelling);
        Ok(())
    }

    fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        self.given.get(name).map_or(name, String::as_str)
    }

    fn conflict(&self, first: &str, rule: &str, second: &str) -> Error {
        let [first, second] = [first, second]
            .map(|name| format!("{} = {}", self.spelling(name), self.get(name).unwrap_or_default()));
        refusal(format!("{first} {rule} {second}"))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = DECLARATIONS.iter().filter(|declaration| self.is_given(declaration.name));
        f.debug_map().entries(given.map(|declaration| (declaration.name, (declaration.show)(self)))).finish()
    }
}

/// The declaration of `name`, which the user wrote as `spelled`.
fn find(name: &str, spelled: &str) -> Result<&'static Declaration> {
    let name = name.trim();
    let known = DECLARATIONS
        .iter()
        .find(|declaration| declaration.names().any(|known| known.eq_ignore_ascii_case(name)));
    known.ok_or_else(|| {
        let hint = match (environment::secret_variable(name), nearest(name)) {
            (Some(variable), _) => {
                format!("a secret comes from the variable {variable}, or a file named by {variable}_FILE")
            }
            (None, Some(near)) => format!("did you mean {near}?"),
            (None, None) => "docs/settings.md lists them all".to_owned(),
        };
        refusal(format!("{:?} is not a setting: {hint}", shorten(spelled.trim())))
    })
}

impl Declaration {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

/// The name that was most likely meant: one a few slips away, or one of which this is a part.
fn nearest(name: &str) -> Option<&'static str> {
    let name = shorten(name).to_ascii_lowercase().replace(['-', ' ', '.'], "_");
    let names = || DECLARATIONS.iter().flat_map(Declaration::names);
    let (slips, near) = names().map(|known| (strsim::damerau_levenshtein(&name, known), known)).min()?;
    let part_of =
        || names().filter(|known| name.len() >= 5 && known.contains(&name)).min_by_key(|known| known.len());
    if slips <= 2 { Some(near) } else { part_of().or((slips <= name.len() / 3).then_some(near)) }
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

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::InvalidSetting, message)
}
