//! The population rules: whether a scan adds what it reads to the cache.

use std::fmt;

use lakecache::{PopulateMode, ReadOptions};
use serde::{Deserialize, Serialize};

/// What rule 4 asks about a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TableClass {
    /// Hive, Paimon, Delta, Hudi, Iceberg, or native on object storage.
    Lake,
    LocalNative,
    /// A single CSV or JSON file.
    LooseFile,
}

/// How many partitions or columns a scan reads, of how many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Share {
    pub read: usize,
    pub total: usize,
}

impl Share {
    fn is_all_of_several(self) -> bool {
        self.total > 1 && self.read >= self.total
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.read, self.total)
    }
}

pub(crate) struct Facts {
    pub cache_enabled: bool,
    pub mode: PopulateMode,
    pub is_select: bool,
    pub partitions: Share,
    pub columns: Share,
    pub class: TableClass,
}

/// The rule that decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Decision {
    CacheOff,
    Always,
    Never,
    NotSelect,
    AllPartitions,
    AllColumns,
    LooseFile,
    /// Copies of local blocks would gain nothing, but decompressed pages do.
    PagesOnly,
    Selective,
}

impl Decision {
    pub fn of(facts: &Facts) -> Self {
        match facts.mode {
            _ if !facts.cache_enabled => Self::CacheOff,
            PopulateMode::Always => Self::Always,
            PopulateMode::Never => Self::Never,
            _ if !facts.is_select => Self::NotSelect,
            _ if facts.partitions.is_all_of_several() => Self::AllPartitions,
            _ if facts.columns.is_all_of_several() => Self::AllColumns,
            _ => match facts.class {
                TableClass::LooseFile => Self::LooseFile,
                TableClass::LocalNative => Self::PagesOnly,
                TableClass::Lake => Self::Selective,
            },
        }
    }

    pub fn populates(self) -> bool {
        matches!(self, Self::Always | Self::Selective)
    }

    /// What overrides the session's options when reading data.
    pub fn data_options(self) -> ReadOptions {
        let options = ReadOptions::default();
        match self {
            Self::PagesOnly => options.with_populate_mode(PopulateMode::Always).with_block_fill(false),
            _ if self.populates() => options.with_populate_mode(PopulateMode::Always),
            _ => options.with_populate_mode(PopulateMode::Never),
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::CacheOff => "enable_scan_datacache or datacache_enable is false",
            Self::Always => "populate_datacache_mode is always",
            Self::Never => "populate_datacache_mode is never",
            Self::NotSelect => "rule 1: the statement is not a SELECT",
            Self::AllPartitions => "rule 2: it reads all partitions",
            Self::AllColumns => "rule 3: it reads all columns",
            Self::LooseFile => "rule 4: a single text file is not a lake table",
            Self::PagesOnly => "rule 4: a local native table uses the page cache only",
            Self::Selective => "no rule forbids it",
        }
    }
}
