//! The types of settings: how each is parsed, shown and handed to the code that uses it.

mod globs;
mod names;
mod prefixes;
mod size;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub use globs::Globs;
pub use names::Names;
pub use prefixes::{Lifetime, PrefixRule, PrefixRules, RuleValue};
pub use size::{BlockSize, ByteCount, DiskSize, MemorySize, Size};

use super::{Settings, unquote};

/// The type of a setting.
pub trait Value: Sized {
    /// Its name in listings.
    const TYPE_NAME: &'static str;
    /// What its getter returns.
    type Typed<'a>
    where
        Self: 'a;

    /// Takes trimmed, unquoted text. Fails with what was expected.
    fn parse(text: &str) -> Result<Self, String>;
    /// The value in effect, which may depend on other settings.
    fn typed(&self, settings: &Settings) -> Self::Typed<'_>;
    /// Text that parses to the value in effect.
    fn show(&self, settings: &Settings) -> String;
}

impl Value for bool {
    const TYPE_NAME: &'static str = "bool";
    type Typed<'a> = bool;

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }

    fn typed(&self, _: &Settings) -> bool {
        *self
    }

    fn show(&self, _: &Settings) -> String {
        self.to_string()
    }
}

/// A switch that, left at `auto`, is on unless a disk size is set.
#[derive(Clone)]
pub struct AutoAdjust(Option<bool>);

impl Value for AutoAdjust {
    const TYPE_NAME: &'static str = "bool";
    type Typed<'a> = bool;

    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self(None));
        }
        <bool as Value>::parse(text)
            .map(|on| Self(Some(on)))
            .map_err(|_| "expected true, false or auto".to_owned())
    }

    fn typed(&self, settings: &Settings) -> bool {
        self.0.unwrap_or(settings.datacache_disk_size().is_none())
    }

    fn show(&self, settings: &Settings) -> String {
        self.typed(settings).to_string()
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone)]
pub struct Count<const MIN: u64, const MAX: u64>(u64);

impl<const MIN: u64, const MAX: u64> Value for Count<MIN, MAX> {
    const TYPE_NAME: &'static str = "int";
    type Typed<'a> = u64;

    fn parse(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|count| (MIN..=MAX).contains(count));
        count.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }

    fn typed(&self, _: &Settings) -> u64 {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.to_string()
    }
}

/// Whole percent of a file system.
#[derive(Clone)]
pub struct Level(u64);

impl Value for Level {
    const TYPE_NAME: &'static str = "percent";
    type Typed<'a> = u64;

    fn parse(text: &str) -> Result<Self, String> {
        Count::<0, 100>::parse(text.strip_suffix('%').unwrap_or(text).trim_end()).map(|count| Self(count.0))
    }

    fn typed(&self, _: &Settings) -> u64 {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.to_string()
    }
}

/// A number of seconds, which may have a fraction.
#[derive(Clone)]
pub struct Time<const MIN_MILLIS: u64>(Duration);

/// A time that may be zero.
pub type Seconds = Time<0>;
/// A time that cannot be zero.
pub type Interval = Time<1>;

/// Over a century, and still safe to add to any instant.
const MAX_SECONDS: f64 = u32::MAX as f64;

impl<const MIN_MILLIS: u64> Value for Time<MIN_MILLIS> {
    const TYPE_NAME: &'static str = "seconds";
    type Typed<'a> = Duration;

    fn parse(text: &str) -> Result<Self, String> {
        let least = MIN_MILLIS as f64 / 1000.0;
        let seconds = decimal(text).filter(|seconds| (least..=MAX_SECONDS).contains(seconds));
        let seconds =
            seconds.ok_or_else(|| format!("expected a number of seconds from {least} to {MAX_SECONDS}"))?;
        Ok(Self(Duration::from_secs_f64(seconds)))
    }

    fn typed(&self, _: &Settings) -> Duration {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.as_secs_f64().to_string()
    }
}

/// A number of seconds, or `auto` for none.
#[derive(Clone)]
pub struct Ttl(Option<Seconds>);

impl Value for Ttl {
    const TYPE_NAME: &'static str = "seconds";
    type Typed<'a> = Option<Duration>;

    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self(None));
        }
        Seconds::parse(text)
            .map(|seconds| Self(Some(seconds)))
            .map_err(|expected| format!("{expected}, or auto"))
    }

    fn typed(&self, settings: &Settings) -> Option<Duration> {
        self.0.as_ref().map(|seconds| seconds.typed(settings))
    }

    fn show(&self, settings: &Settings) -> String {
        self.0.as_ref().map_or("auto".to_owned(), |seconds| seconds.show(settings))
    }
}

/// Digits with at most one point: no sign, exponent, `inf` or `nan`.
pub(super) fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// Free text, unset when empty.
#[derive(Clone)]
pub struct Text(String);

impl Value for Text {
    const TYPE_NAME: &'static str = "string";
    type Typed<'a> = Option<&'a str>;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(one_line(text)?.to_owned()))
    }

    fn typed(&self, _: &Settings) -> Option<&str> {
        (!self.0.is_empty()).then_some(&self.0)
    }

    fn show(&self, _: &Settings) -> String {
        self.0.clone()
    }
}

pub(super) fn one_line(text: &str) -> Result<&str, String> {
    match text.contains(|character: char| character.is_control() && character != '\t') {
        true => Err("expected one line of text, without control characters".to_owned()),
        false => Ok(text),
    }
}

/// Paths separated by `;`.
#[derive(Clone)]
pub struct Directories(pub(super) Vec<PathBuf>);

impl Value for Directories {
    const TYPE_NAME: &'static str = "paths";
    type Typed<'a> = &'a [PathBuf];

    fn parse(text: &str) -> Result<Self, String> {
        // No shell expands `~` in a settings file, so do it here.
        let path = |text: &str| match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => text.into(),
        };
        let parts = one_line(text)?.split(';').map(|part| unquote(part.trim()));
        Ok(Self(parts.filter(|part| !part.is_empty()).map(path).collect()))
    }

    fn typed(&self, _: &Settings) -> &[PathBuf] {
        &self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(";")
    }
}

/// The disk tier's eviction order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EvictionPolicy {
    /// Protects the blocks that are read again soonest, and remembers those that it evicted.
    Lirs,
    /// Evicts the least recently used block.
    Lru,
    /// Segmented LRU: evicts blocks that were read once before those that were read again.
    Slru,
}

/// Whether a read stores the blocks that it misses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum PopulateMode {
    /// SQL decides from the statement. Any other read stores them.
    #[default]
    Auto,
    /// It stores them.
    Always,
    /// It stores nothing, and promotes nothing that it hits.
    Never,
}

macro_rules! choice {
    ($type:ident, $expected:literal: $($variant:ident = $word:literal),+) => {
        impl Value for $type {
            const TYPE_NAME: &'static str = "string";
            type Typed<'a> = Self;

            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($expected.to_owned()),
                }
            }

            fn typed(&self, _: &Settings) -> Self {
                *self
            }

            fn show(&self, _: &Settings) -> String {
                self.to_string()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }
    };
}

choice!(EvictionPolicy, "expected lirs, lru or slru": Lirs = "lirs", Lru = "lru", Slru = "slru");
choice!(PopulateMode, "expected auto, always or never": Auto = "auto", Always = "always", Never = "never");
