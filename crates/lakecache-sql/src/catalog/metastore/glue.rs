//! The AWS Glue Data Catalog.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_glue::config::timeout::TimeoutConfig;
use aws_sdk_glue::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_glue::operation::get_partitions::builders::GetPartitionsFluentBuilder;
use aws_sdk_glue::{Client, types};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::Operator;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use super::client::{
    Column, MAX_LISTED, Metastore, Partitions, StorageDescriptor, TableRecord, check_scanned_partitions,
};
use super::filter::{Condition, PartitionFilter};
use crate::aws::{AwsIdentity, fixed_keys};
use crate::catalog::properties::Properties;
use crate::error::{refuse, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For one call with its retries.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const PARTITIONS_IN_PAGE: i32 = 1000;
/// Glue's own limit.
const MAX_EXPRESSION_BYTES: usize = 2048;
const NOT_FOUND: &str = "EntityNotFoundException";
/// How Glue refuses an expression, as it does for a key of numbers that has a null partition.
const EXPRESSION_ERRORS: [&str; 2] = ["InvalidInputException", "InvalidStateException"];

pub(in crate::catalog) struct Glue {
    identity: AwsIdentity,
    endpoint: Option<String>,
    catalog_id: Option<String>,
    client: OnceCell<Client>,
}

impl Glue {
    pub fn new(properties: &Properties) -> Result<Self> {
        let get = |name: &str| properties.get(&format!("aws.glue.{name}"));
        let is_set = |name: &str| get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let keys = fixed_keys(get("access_key"), get("secret_key"), get("session_token"))?;
        if keys.is_some() && (is_set("use_instance_profile") || is_set("use_aws_sdk_default_behavior")) {
            refuse!("it has keys, and also says to use the machine's credentials: leave out one of the two");
        }
        let with_scheme = |url: String| if url.contains("://") { url } else { format!("https://{url}") };
        Ok(Self {
            identity: AwsIdentity {
                region: get("region"),
                keys,
                role_arn: get("iam_role_arn"),
                external_id: get("external_id"),
            },
            endpoint: get("endpoint").map(with_scheme),
            catalog_id: get("catalog_id"),
            client: OnceCell::new(),
        })
    }

    async fn client(&self) -> Result<&Client> {
        let connect = || async {
            let shared = self.identity.load().await;
            if shared.region().is_none() {
                refuse!("Glue needs a region: set \"aws.glue.region\"");
            }
            let timeouts =
                TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_timeout(CALL_TIMEOUT);
            let mut config = aws_sdk_glue::config::Builder::from(&shared).timeout_config(timeouts.build());
            if let Some(endpoint) = &self.endpoint {
                config = config.endpoint_url(endpoint);
            }
            Ok(Client::from_conf(config.build()))
        };
        self.client.get_or_try_init(connect).await
    }

    fn failure<E>(&self, error: SdkError<E>) -> DataFusionError
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let place = self.endpoint.as_ref().map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        DataFusionError::Plan(match error.code() {
            Some(code) => format!("Glue{place} answered {code}: {}", error.message().unwrap_or_default()),
            None => format!("cannot reach Glue{place}: {}", with_causes(&error)),
        })
    }

    async fn get_partitions(&self, table: &TableRecord) -> Result<GetPartitionsFluentBuilder> {
        let call = self.client().await?.get_partitions().set_catalog_id(self.catalog_id.clone());
        Ok(call.database_name(&table.database).table_name(&table.name).max_results(PARTITIONS_IN_PAGE))
    }

    /// The values of one page of all partitions. Glue cannot count them, and the population rules ask whether a
    /// scan leaves any out.
    async fn sample(&self, table: &TableRecord) -> Result<HashSet<Vec<String>>> {
        let page = self.get_partitions(table).await?.exclude_column_schema(true).send().await;
        let partitions = page.map_err(|error| self.failure(error))?.partitions;
        Ok(partitions.into_iter().flatten().filter_map(|partition| partition.values).collect())
    }

    /// `None` if Glue refuses the expression.
    async fn list_partitions(
        &self,
        table: &TableRecord,
        filter: &PartitionFilter<'_>,
        expression: Option<String>,
    ) -> Result<Option<Partitions>> {
        let is_filtered = expression.is_some();
        let mut unlisted = if is_filtered { self.sample(table).await? } else { HashSet::new() };
        let mut pages = self.get_partitions(table).await?.set_expression(expression).into_paginator().send();
        let mut found = Partitions::default();
        while let Some(page) = pages.next().await {
            let page = match page {
                Err(error)
                    if is_filtered && error.code().is_some_and(|code| EXPRESSION_ERRORS.contains(&code)) =>
                {
                    return Ok(None);
                }
                other => other.map_err(|error| self.failure(error))?,
            };
            let mut listed = Vec::new();
            for partition in page.partitions.into_iter().flatten() {
                let values = partition.values.unwrap_or_default();
                unlisted.remove(&values);
                listed.push((values, storage(partition.storage_descriptor)));
            }
            found.total += listed.len();
            found.chosen.extend(filter.retain(listed)?);
            check_listed(found.total, "partitions")?;
            check_scanned_partitions(found.chosen.len())?;
        }
        found.total += unlisted.len();
        Ok(Some(found))
    }
}

#[async_trait]
impl Metastore for Glue {
    async fn databases(&self) -> Result<Vec<String>> {
        let call = self.client().await?.get_databases().set_catalog_id(self.catalog_id.clone());
        let mut pages = call.into_paginator().send();
        let mut names = Vec::new();
        while let Some(page) = pages.try_next().await.map_err(|error| self.failure(error))? {
            names.extend(page.database_list.into_iter().map(|database| database.name));
            check_listed(names.len(), "databases")?;
        }
        Ok(names)
    }

    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>> {
        let call = self.client().await?.get_tables().set_catalog_id(self.catalog_id.clone());
        let mut pages = call.database_name(database).into_paginator().send();
        let mut names = Vec::new();
        while let Some(page) = pages.next().await {
            let page = match page {
                Err(error) if error.code() == Some(NOT_FOUND) => return Ok(None),
                other => other.map_err(|error| self.failure(error))?,
            };
            names.extend(page.table_list.into_iter().flatten().map(|table| table.name));
            check_listed(names.len(), "tables")?;
        }
        Ok(Some(names))
    }

    async fn table(&self, database: &str, table: &str) -> Result<Option<TableRecord>> {
        let call = self.client().await?.get_table().set_catalog_id(self.catalog_id.clone());
        let found = match call.database_name(database).name(table).send().await {
            Err(error) if error.code() == Some(NOT_FOUND) => None,
            other => other.map_err(|error| self.failure(error))?.table,
        };
        Ok(found.map(|table| TableRecord {
            database: database.to_owned(),
            name: table.name,
            table_type: table.table_type.unwrap_or_default(),
            properties: properties(table.parameters),
            partition_keys: columns(table.partition_keys),
            storage: storage(table.storage_descriptor),
        }))
    }

    fn partitions<'a>(
        &'a self,
        table: &'a TableRecord,
        filter: &'a PartitionFilter<'a>,
    ) -> BoxFuture<'a, Result<Partitions>> {
        Box::pin(async move {
            let mut expression = expression(table, filter);
            loop {
                // Only a listing with an expression can be refused, so this runs at most twice.
                if let Some(found) = self.list_partitions(table, filter, expression.take()).await? {
                    return Ok(found);
                }
            }
        })
    }
}

fn check_listed(count: usize, what: &str) -> Result<()> {
    if count > MAX_LISTED {
        refuse!("Glue lists more than {MAX_LISTED} {what}");
    }
    Ok(())
}

/// As many of the filter's conditions as Glue takes, in its syntax.
fn expression(table: &TableRecord, filter: &PartitionFilter<'_>) -> Option<String> {
    let term = |Condition { column, operator, values }: Condition| {
        let name = &table.partition_keys[column].name;
        let is_plain = name.starts_with(|letter: char| letter.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let quote = if filter.columns[column].data_type().is_integer() { "" } else { "'" };
        let values: Vec<_> = values.iter().map(|value| format!("{quote}{value}{quote}")).collect();
        match (operator, &values[..]) {
            _ if !is_plain => None,
            (_, [value]) => Some(format!("{name} {operator} {value}")),
            (Operator::Eq, [_, ..]) => Some(format!("{name} IN ({})", values.join(", "))),
            _ => None,
        }
    };
    let mut expression = String::new();
    for term in filter.conditions().into_iter().filter_map(term) {
        let and = if expression.is_empty() { "" } else { " AND " };
        if expression.len() + and.len() + term.len() <= MAX_EXPRESSION_BYTES {
            expression.extend([and, &term]);
        }
    }
    (!expression.is_empty()).then_some(expression)
}

fn properties(map: Option<HashMap<String, String>>) -> BTreeMap<String, String> {
    map.into_iter().flatten().collect()
}

fn columns(columns: Option<Vec<types::Column>>) -> Vec<Column> {
    let column = |own: types::Column| Column { name: own.name, type_name: own.r#type.unwrap_or_default() };
    columns.into_iter().flatten().map(column).collect()
}

fn storage(descriptor: Option<types::StorageDescriptor>) -> StorageDescriptor {
    let Some(descriptor) = descriptor else { return StorageDescriptor::default() };
    let serde = descriptor.serde_info.unwrap_or_else(|| types::SerDeInfo::builder().build());
    StorageDescriptor {
        columns: columns(descriptor.columns),
        location: descriptor.location.unwrap_or_default(),
        input_format: descriptor.input_format.unwrap_or_default(),
        serde: serde.serialization_library.unwrap_or_default(),
        serde_properties: properties(serde.parameters),
    }
}
