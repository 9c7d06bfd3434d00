//! External catalogs: which kind a `CREATE EXTERNAL CATALOG` names, and its client.
//!
//! Opening one does no I/O, so a catalog that is down does not stop a start.

#[cfg(any(feature = "glue", feature = "hive-metastore"))]
mod metastore;
mod properties;

use std::sync::Arc;

use datafusion::error::Result;

pub(crate) use properties::check_properties;
use properties::{Properties, Service};

use crate::table::ExternalCatalog;

pub(crate) struct Catalog {
    /// As `SHOW CATALOGS` spells it.
    pub type_name: &'static str,
    /// As they were given, with the secrets masked.
    pub shown_properties: Vec<(String, String)>,
    pub source: Box<dyn ExternalCatalog>,
}

impl Catalog {
    /// Takes StarRocks' properties.
    pub async fn open(name: &str, given: &[(String, String)]) -> Result<Arc<Self>> {
        let (type_name, service) = properties::kind(given)?;
        let source = connect(service, Properties::resolve(given)?).await;
        let source = source.map_err(|error| error.context(format!("catalog {name}")))?;
        Ok(Arc::new(Self { type_name, shown_properties: properties::masked(given), source }))
    }
}

#[allow(unreachable_patterns, unused_variables, reason = "the arms depend on the cargo features")]
async fn connect(service: Service, properties: Properties) -> Result<Box<dyn ExternalCatalog>> {
    match service {
        #[cfg(feature = "iceberg")]
        Service::IcebergRest => Ok(Box::new(crate::table::RestCatalog::new(properties.0).await?)),
        #[cfg(feature = "hive-metastore")]
        Service::HiveMetastore => {
            Ok(Box::new(metastore::MetastoreCatalog::new(metastore::HiveMetastore::new(&properties)?)))
        }
        #[cfg(feature = "glue")]
        Service::Glue => Ok(Box::new(metastore::MetastoreCatalog::new(metastore::Glue::new(&properties)?))),
        _ => crate::error::refuse!("this build lacks the cargo feature {:?}", service.cargo_feature()),
    }
}
