//! The settings of SQL. [`lakecache::declare_settings!`] says how to add one.

use lakecache::settings::types::Text;

lakecache::declare_settings! {
    /// Typed getters for the settings of SQL.
    pub(crate) trait SqlSettings;

    "SQL" {
        /// Where SQL keeps native tables and definitions.
        warehouse: Text = "", Fixed;
    }
}
