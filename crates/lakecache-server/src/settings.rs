//! The settings of a node. [`lakecache::declare_settings!`] says how to add one.

use lakecache::settings::types::{Count, Interval, Names, Seconds, Text};

lakecache::declare_settings! {
    /// Typed getters for the settings of a node.
    pub trait ServerSettings;

    "The endpoint" {
        /// The origin's buckets that clients may use. Unset means all. Mounts are always served.
        allowed_buckets: Names = "", Live;
        /// A file that gives each client a key and rights. It is read again when it changes.
        clients_path: Text = "", Fixed;
        /// A file that gets a line of JSON for each request, or `-` for standard output.
        access_log_path: Text = "", Fixed;
        /// The node's own host names. A request to `BUCKET.NAME` is in the virtual-host style.
        endpoint_domains: Names = "localhost", Live;
        /// A PEM certificate chain. With it the endpoint speaks HTTPS. The file is read again when it changes.
        tls_certificate_path: Text = "", Fixed;
        /// The PEM private key of that certificate.
        tls_key_path: Text = "", Fixed;
        /// Whether the admin API speaks HTTPS too, with that certificate.
        admin_tls: bool = "false", Fixed;
        /// After SIGTERM, how long `lakecache serve` goes on serving while `/readyz` fails.
        shutdown_delay_seconds: Seconds = "2", Live;
        /// How many clients the endpoint serves at a time.
        max_connections: Count<1, 1_000_000> = "4096", Live;
        /// How long the endpoint waits for a client that sends nothing or takes nothing.
        client_timeout_seconds: Interval = "120", Live;
    }
    "S3 origins" {
        /// Public buckets, whose requests go to the origin unsigned.
        anonymous_buckets: Names = "", Fixed;
        /// Whether a node that no client has used two seconds after its start tries its credentials, with a ListBuckets.
        enable_origin_probe: bool = "true", Fixed;
        /// The path under which the origin's S3 API lives, such as `/storage/v1/s3`. Never a bucket.
        origin_base_path: Text = "", Fixed;
        /// Put the bucket in the origin's host name, not in the path. Amazon S3 is always addressed so.
        origin_virtual_host_style: bool = "false", Fixed;
    }
}
