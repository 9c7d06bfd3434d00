//! The settings of the Parquet reader. [`lakecache::declare_settings!`] says how to add one.

use lakecache::settings::types::Count;

lakecache::declare_settings! {
    /// Typed getters for the settings of the Parquet reader.
    pub(crate) trait ParquetSettings;

    "Parquet" {
        /// How many readers work on one Parquet file at a time.
        prefetch_max_parallel_num: Count<1, 1024> = "3", Live;
    }
}
