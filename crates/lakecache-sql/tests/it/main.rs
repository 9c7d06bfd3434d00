//! The crate's tests, as one binary: each links DataFusion.

mod cache_select;
mod catalog;
#[cfg(feature = "program")]
mod cluster;
mod control;
#[cfg(feature = "delta")]
mod delta;
mod dialect;
#[cfg(all(feature = "iceberg", feature = "program"))]
mod docs;
mod freshness;
#[cfg(feature = "program")]
mod fuzz;
mod hive;
#[cfg(feature = "hudi")]
mod hudi;
#[cfg(feature = "iceberg")]
mod iceberg;
mod joins;
mod lake;
mod library;
#[cfg(feature = "program")]
mod mysql;
mod native;
#[cfg(feature = "orc")]
mod orc;
#[cfg(feature = "paimon")]
mod paimon;
mod population;
#[cfg(feature = "program")]
mod process;
mod profiles;
mod pruning;
mod settings_page;
#[cfg(feature = "program")]
mod shell;
#[cfg(feature = "program")]
mod stored;
mod text;
mod tpch;
mod writes;
