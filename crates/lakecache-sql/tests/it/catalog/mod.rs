//! Hive Metastore and Glue catalogs, against mocks. `scripts/sql-clients` meets a real metastore and moto.

#[cfg(feature = "glue")]
mod glue;
#[cfg(feature = "hive-metastore")]
mod metastore;
#[cfg(feature = "glue")]
mod mock_glue;
#[cfg(feature = "glue")]
mod text;
