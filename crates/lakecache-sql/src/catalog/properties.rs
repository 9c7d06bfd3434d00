//! The properties of `CREATE EXTERNAL CATALOG`, under StarRocks' names.

use std::collections::HashMap;

use datafusion::error::Result;

use crate::error::refuse;

/// How the names of secrets end.
const SECRETS: [&str; 5] = ["token", "credential", "secret", "password", "key"];
/// How the properties begin that would configure a store.
const STORES: [&str; 6] = ["aws.", "s3.", "azure.", "adls.", "gcp.", "gcs."];
/// These say where vended credentials are used, if the catalog does not.
const VENDED_STORE: [&str; 3] = ["aws.s3.endpoint", "aws.s3.region", "aws.s3.enable_path_style_access"];

const HIVE_METASTORE: [&str; 2] = ["hive.metastore.uris", "hive.metastore.timeout"];
const GLUE: [&str; 10] = [
    "aws.glue.access_key",
    "aws.glue.catalog_id",
    "aws.glue.endpoint",
    "aws.glue.external_id",
    "aws.glue.iam_role_arn",
    "aws.glue.region",
    "aws.glue.secret_key",
    "aws.glue.session_token",
    "aws.glue.use_aws_sdk_default_behavior",
    "aws.glue.use_instance_profile",
];
/// These tune StarRocks' caches of metadata. Here each statement asks the catalog, so they change nothing.
const IGNORED: [&str; 7] = [
    "enable_cache_list_names",
    "enable_metastore_cache",
    "enable_remote_file_cache",
    "metastore_cache_refresh_interval_sec",
    "metastore_cache_ttl_sec",
    "remote_file_cache_refresh_interval_sec",
    "remote_file_cache_ttl_sec",
];

/// Each value of `type`, its name in `SHOW CATALOGS`, and the property that chooses its service.
const TYPES: [(&str, &str, &str); 6] = [
    ("deltalake", "Deltalake", "hive.metastore.type"),
    ("hive", "Hive", "hive.metastore.type"),
    ("hudi", "Hudi", "hive.metastore.type"),
    ("iceberg", "Iceberg", "iceberg.catalog.type"),
    ("paimon", "Paimon", "paimon.catalog.type"),
    ("unified", "Unified", "unified.metastore.type"),
];

/// The server that keeps a catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Glue,
    HiveMetastore,
    IcebergRest,
}

impl Service {
    pub fn cargo_feature(self) -> &'static str {
        match self {
            Self::Glue => "glue",
            Self::HiveMetastore => "hive-metastore",
            Self::IcebergRest => "iceberg",
        }
    }
}

/// The values by their short names, with variables filled in.
pub(super) struct Properties(pub HashMap<String, String>);

impl Properties {
    pub fn resolve(given: &[(String, String)]) -> Result<Self> {
        let mut properties = HashMap::new();
        for (property, value) in given.iter().filter(|(property, _)| !chooses_kind(property)) {
            let value = match variable(value).map(|name| (name, std::env::var(name))) {
                None => value.clone(),
                Some((_, Ok(value))) => value,
                Some((name, Err(_))) => refuse!("the variable {name}, which {property:?} names, is not set"),
            };
            properties.insert(short_name(property).to_owned(), value);
        }
        Ok(Self(properties))
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| !value.is_empty()).cloned()
    }
}

/// The name without StarRocks' prefixes, which is also the iceberg crate's.
fn short_name(property: &str) -> &str {
    let short = property.trim_start_matches("iceberg.catalog.").trim_start_matches("oauth2.");
    if short == "server-uri" { "oauth2-server-uri" } else { short }
}

fn variable(value: &str) -> Option<&str> {
    value.strip_prefix("${")?.strip_suffix('}')
}

fn chooses_kind(property: &str) -> bool {
    property == "type" || TYPES.iter().any(|&(_, _, chooser)| chooser == property)
}

fn has_password(value: &str) -> bool {
    value.split(',').any(|part| url::Url::parse(part).is_ok_and(|url| url.password().is_some()))
}

/// Whether the value is a secret that is written out, and not taken from a variable.
fn is_written_secret(property: &str, value: &str) -> bool {
    let name = short_name(property).to_lowercase();
    (name.starts_with("header.") || SECRETS.iter().any(|end| name.ends_with(end)))
        && variable(value).is_none()
}

fn last_value(given: &[(String, String)], name: &str) -> Option<String> {
    given.iter().rfind(|(property, _)| property == name).map(|(_, value)| value.to_lowercase())
}

/// The catalog's type as it is shown, and its service.
pub(super) fn kind(given: &[(String, String)]) -> Result<(&'static str, Service)> {
    let wanted = last_value(given, "type").unwrap_or_default();
    let Some(&(type_value, type_name, chooser)) = TYPES.iter().find(|(own, ..)| *own == wanted) else {
        refuse!("a catalog's \"type\" must be one of {}", TYPES.map(|(value, ..)| value).join(", "));
    };
    let is_iceberg = type_value == "iceberg";
    let service = match last_value(given, chooser).as_deref() {
        None | Some("rest") if is_iceberg => Service::IcebergRest,
        None | Some("hive") => Service::HiveMetastore,
        Some("glue") => Service::Glue,
        Some(other) => {
            let choices = if is_iceberg { "rest, hive or glue" } else { "hive or glue" };
            refuse!("{chooser:?} = {other:?} is not supported: it can be {choices}")
        }
    };
    Ok((type_name, service))
}

/// Refuses properties that would be ignored, or would put a secret in the warehouse. Those that are already
/// stored are not asked about again.
pub(crate) fn check_properties(given: &[(String, String)], will_be_stored: bool) -> Result<()> {
    let (_, service) = kind(given)?;
    let is_vended = given.iter().any(|(property, value)| {
        short_name(property) == "vended-credentials-enabled" && !value.eq_ignore_ascii_case("false")
    });
    let known: &[&str] = match service {
        Service::Glue => &GLUE,
        Service::HiveMetastore => &HIVE_METASTORE,
        Service::IcebergRest if is_vended => &VENDED_STORE,
        Service::IcebergRest => &[],
    };
    for (property, value) in given.iter().filter(|(property, _)| !chooses_kind(property)) {
        let name = short_name(property);
        let is_known = known.contains(&name) || IGNORED.contains(&name);
        let is_for_store = !name.starts_with("aws.glue.")
            && STORES.iter().any(|start| name.to_lowercase().starts_with(start));
        if !is_known && is_for_store {
            refuse!(
                "{property:?} is not supported: files are read with this node's own origin and credentials"
            );
        } else if !is_known && service != Service::IcebergRest {
            refuse!(
                "{property:?} is not a property of this kind of catalog, which takes {}",
                known.join(", ")
            );
        } else if has_password(value) {
            refuse!("{property:?} cannot carry a password: give it in a property for credentials");
        } else if will_be_stored && is_written_secret(property, value) {
            refuse!(
                "{property:?} would be stored in the warehouse: write \"${{NAME}}\" to take it from a variable"
            );
        }
    }
    Ok(())
}

pub(super) fn masked(given: &[(String, String)]) -> Vec<(String, String)> {
    let mask = |(property, value): &(String, String)| {
        let is_hidden = is_written_secret(property, value) || has_password(value);
        (property.clone(), if is_hidden { "******".to_owned() } else { value.clone() })
    };
    given.iter().map(mask).collect()
}
