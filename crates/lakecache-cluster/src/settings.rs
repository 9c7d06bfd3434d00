//! The settings of a cluster. [`lakecache::declare_settings!`] says how to add one.

use lakecache::settings::types::{Count, Seconds, Text};

lakecache::declare_settings! {
    /// Typed getters for the settings of a cluster.
    pub(crate) trait ClusterSettings;

    "The cluster" {
        /// The `host:port` for gossip and peer reads, over TCP. Unset means no cluster.
        cluster_listen: Text = "", Fixed;
        /// The address at which other nodes reach this one, if not `cluster_listen`.
        cluster_advertise: Text = "", Fixed;
        /// The `host:port` of some nodes, separated by commas. A name may stand for several.
        cluster_seeds: Text = "", Fixed;
        /// This node's share of the data, against the other nodes' weights.
        cluster_weight: Count<1, 1_000_000> = "100", Fixed;
        /// A folder with `ca.crt`, `tls.crt` and `tls.key`. With it, nodes need these certificates as well as the secret.
        cluster_tls_path: Text = "", Fixed;
        /// For how long after a change of members `enable_trace_historical_node` applies.
        datacache_sharing_work_period: Seconds = "600", Live;
    }
}
