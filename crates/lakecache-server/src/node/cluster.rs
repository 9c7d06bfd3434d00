//! Joining the cluster that the settings name.

use std::sync::Arc;

use lakecache::{Cache, Error, ErrorKind, Result};
use lakecache_cluster::Cluster;

use super::secret;
use crate::Buckets;

const SECRET_VARIABLE: &str = "LAKECACHE_CLUSTER_SECRET";

/// `None` if `cluster_listen` is not set. Peers can read the buckets that this node's own clients can.
pub async fn join_cluster(cache: &Cache, buckets: Buckets) -> Result<Option<Cluster>> {
    let settings = cache.settings();
    let invalid = |message| Error::new(ErrorKind::InvalidSetting, message);
    if settings.get("cluster_listen")?.is_empty() {
        return match settings.get("cluster_seeds")?.is_empty() {
            true => Ok(None),
            false => Err(invalid("cluster_seeds is set, so cluster_listen must be too".to_owned())),
        };
    }
    let secret = secret(SECRET_VARIABLE)?;
    let secret =
        secret.ok_or_else(|| invalid(format!("cluster_listen is set, so {SECRET_VARIABLE} must be too")))?;
    // A bucket's store is made on first use, and its name ends in the bucket's.
    let open_store = Arc::new(move |name: &str| buckets.store(name.rsplit('/').next()?).ok());
    Cluster::join_with(cache, &secret, open_store).await.map(Some)
}
