//! The settings of a node. [`lakecache::declare_settings!`] says how to add one.

use lakecache::settings::types::{Count, Interval, Names, Text};

lakecache::declare_settings! {
    /// Typed getters for the settings of a node.
    pub trait ServerSettings;

    "The endpoint" {
        /// The origin's buckets that clients may use. Unset means all. Mounts are always served.
        allowed_buckets: Names = "", Live;
        /// The node's own host names. A request to `BUCKET.NAME` is in the virtual-host style.
        endpoint_domains: Names = "localhost", Live;
        /// A PEM certificate chain. With it the endpoint speaks HTTPS. The file is read again when it changes.
        tls_certificate_path: Text = "", Fixed;
        /// The PEM private key of that certificate.
        tls_key_path: Text = "", Fixed;
        /// How many clients the endpoint serves at a time.
        max_connections: Count<1, 1_000_000> = "4096", Live;
        /// How long the endpoint waits for a client that sends nothing or takes nothing.
        client_timeout_seconds: Interval = "120", Live;
    }
    "S3 origins" {
        /// Public buckets, whose requests go to the origin unsigned.
        anonymous_buckets: Names = "", Fixed;
        /// The path under which the origin's S3 API lives, such as `/storage/v1/s3`. Never a bucket.
        origin_base_path: Text = "", Fixed;
        /// Put the bucket in the origin's host name, not in the path. Amazon S3 is always addressed so.
        origin_virtual_host_style: bool = "false", Fixed;
    }
}
