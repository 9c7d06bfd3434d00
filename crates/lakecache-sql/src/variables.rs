//! Session variables: a session's own values for the settings that apply to each read.

use std::collections::BTreeMap;

use datafusion::error::Result;
use lakecache::{PopulateMode, ReadOptions, Settings};
use parking_lot::RwLock;

use crate::error::{external, refuse};

/// A variable that the session has not set follows the node's live setting.
#[derive(Debug, Default)]
pub(crate) struct Variables(RwLock<BTreeMap<&'static str, String>>);

impl Variables {
    /// `None` makes it follow the node again.
    pub fn set(&self, settings: &Settings, name: &str, value: Option<&str>) -> Result<()> {
        let setting = settings.describe(name).map_err(external)?;
        if !setting.per_read {
            refuse!("{0} belongs to the whole node: use SET GLOBAL {0}, or UPDATE be_configs", setting.name);
        }
        match value {
            None => self.0.write().remove(setting.name),
            Some(value) => {
                let parsed = settings.clone().with(name, value).and_then(|settings| settings.get(name));
                self.0.write().insert(setting.name, parsed.map_err(external)?)
            }
        };
        Ok(())
    }

    /// The node's settings with the session's values over them.
    pub fn applied_to(&self, node: &Settings) -> Settings {
        let mut settings = node.clone();
        for (name, value) in self.0.read().iter() {
            settings.set(name, value).expect("the value was accepted when it was set");
        }
        settings
    }

    pub fn populate_mode(&self, node: &Settings) -> PopulateMode {
        self.applied_to(node).populate_datacache_mode()
    }

    /// The options for metadata, which is kept in every mode but `never`.
    pub fn read_options(&self, node: &Settings) -> ReadOptions {
        let settings = self.applied_to(node);
        let keeps = settings.populate_datacache_mode() != PopulateMode::Never;
        ReadOptions::default()
            .with_populate_mode(if keeps { PopulateMode::Always } else { PopulateMode::Never })
            .with_scan_datacache(settings.enable_scan_datacache())
            .with_async_populate(settings.enable_datacache_async_populate_mode())
            .with_io_adaptor(settings.enable_datacache_io_adaptor())
            .with_sharing(settings.enable_datacache_sharing())
            .with_file_metacache(settings.enable_file_metacache())
            .with_file_pagecache(settings.enable_file_pagecache())
    }
}
