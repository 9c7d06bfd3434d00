//! A Hive Metastore.
//!
//! Partitions are chosen by their names, and only the chosen ones are fetched. The metastore's own filter language
//! is not used, since it compares by its database's collation and can so leave out partitions that match.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use hive_metastore::{
    FieldSchema, GetTableRequest, Partition, Table,
    ThriftHiveMetastoreGetAllDatabasesArgsSend as DatabasesCall,
    ThriftHiveMetastoreGetAllDatabasesResultRecv as DatabasesReply,
    ThriftHiveMetastoreGetAllTablesArgsSend as TablesCall,
    ThriftHiveMetastoreGetAllTablesResultRecv as TablesReply,
    ThriftHiveMetastoreGetNumPartitionsByFilterArgsSend as CountCall,
    ThriftHiveMetastoreGetNumPartitionsByFilterResultRecv as CountReply,
    ThriftHiveMetastoreGetPartitionNamesArgsSend as NamesCall,
    ThriftHiveMetastoreGetPartitionNamesPsArgsSend as MatchingNamesCall,
    ThriftHiveMetastoreGetPartitionNamesPsResultRecv as MatchingNamesReply,
    ThriftHiveMetastoreGetPartitionNamesResultRecv as NamesReply,
    ThriftHiveMetastoreGetPartitionsByNamesArgsSend as PartitionsCall,
    ThriftHiveMetastoreGetPartitionsByNamesResultRecv as PartitionsReply,
    ThriftHiveMetastoreGetTableArgsSend as OldTableCall, ThriftHiveMetastoreGetTableReqArgsSend as TableCall,
    ThriftHiveMetastoreGetTableReqResultRecv as TableReply,
    ThriftHiveMetastoreGetTableResultRecv as OldTableReply,
};
use percent_encoding::percent_decode_str;
use pilota::{AHashMap, FastStr};

use super::client::{
    Column, MAX_LISTED, Metastore, Partitions, StorageDescriptor, TableRecord, check_scanned_partitions,
};
use super::filter::PartitionFilter;
use super::thrift::ThriftClient;
use crate::catalog::properties::Properties;
use crate::error::refuse;

const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const PARTITIONS_IN_CALL: usize = 300;
const CONCURRENT_CALLS: usize = 4;
const NO_LIMIT: i16 = -1;

pub(in crate::catalog) struct HiveMetastore(ThriftClient);

impl HiveMetastore {
    pub fn new(properties: &Properties) -> Result<Self> {
        let Some(uris) = properties.get("hive.metastore.uris") else {
            refuse!("it needs \"hive.metastore.uris\" = \"thrift://HOST:PORT\"")
        };
        let seconds = match properties.get("hive.metastore.timeout").map(|text| text.parse()) {
            None => DEFAULT_TIMEOUT_SECONDS,
            Some(Ok(seconds @ 1..=3600)) => seconds,
            Some(_) => refuse!("\"hive.metastore.timeout\" must be a number of seconds from 1 to 3600"),
        };
        ThriftClient::new(&uris, Duration::from_secs(seconds)).map(Self)
    }

    fn failed<T>(&self, message: Option<FastStr>) -> Result<T> {
        refuse!("{} answered: {}", self.0.describe(), text(message))
    }

    /// Hive 4 has only the first of these methods, and Hive 2.2 only the second.
    async fn fetch_table(&self, db_name: FastStr, tbl_name: FastStr) -> Result<Option<Table>> {
        let req =
            GetTableRequest { db_name: db_name.clone(), tbl_name: tbl_name.clone(), capabilities: None };
        match self.0.call_if_known("get_table_req", TableCall { req }).await? {
            Some(TableReply::Ok(result)) => Ok(Some(result.table)),
            Some(TableReply::O1(error)) => self.failed(error.message),
            Some(TableReply::O2(_)) => Ok(None),
            None => match self.0.call("get_table", OldTableCall { dbname: db_name, tbl_name }).await? {
                OldTableReply::Ok(table) => Ok(Some(table)),
                OldTableReply::O1(error) => self.failed(error.message),
                OldTableReply::O2(_) => Ok(None),
            },
        }
    }

    /// The names of the partitions that have these values, where an empty one matches all, and the number of all
    /// partitions. `None` if the metastore cannot tell.
    async fn matching_names(
        &self,
        table: &TableRecord,
        part_vals: Vec<FastStr>,
    ) -> Result<Option<(Vec<FastStr>, usize)>> {
        let (db_name, tbl_name) = names_of(table);
        let count =
            CountCall { db_name: db_name.clone(), tbl_name: tbl_name.clone(), filter: FastStr::empty() };
        let matching = MatchingNamesCall { db_name, tbl_name, part_vals, max_parts: NO_LIMIT };
        let replies = futures::try_join!(
            self.0.call_if_known("get_partition_names_ps", matching),
            self.0.call_if_known("get_num_partitions_by_filter", count)
        )?;
        Ok(match replies {
            (Some(MatchingNamesReply::Ok(names)), Some(CountReply::Ok(total))) => {
                Some((names, total.max(0) as usize))
            }
            _ => None,
        })
    }

    /// The names of at least those partitions that pass the filter, and the number of all partitions.
    async fn names(
        &self,
        table: &TableRecord,
        filter: &PartitionFilter<'_>,
    ) -> Result<(Vec<FastStr>, usize)> {
        let mut values = vec![FastStr::empty(); filter.columns.len()];
        for condition in filter.conditions() {
            // Names are matched as text, and the number 1 may be written as 01.
            if let (Operator::Eq, [value]) = (condition.operator, &condition.values[..])
                && filter.columns[condition.column].data_type().is_string()
            {
                values[condition.column] = FastStr::new(value);
            }
        }
        if values.iter().any(|value| !value.is_empty())
            && let Some(found) = self.matching_names(table, values).await?
        {
            return Ok(found);
        }
        let (db_name, tbl_name) = names_of(table);
        match self.0.call("get_partition_names", NamesCall { db_name, tbl_name, max_parts: NO_LIMIT }).await?
        {
            NamesReply::Ok(names) => {
                let total = names.len();
                Ok((names, total))
            }
            NamesReply::O2(error) => self.failed(error.message),
        }
    }

    async fn fetch_partitions(&self, table: &TableRecord, names: Vec<FastStr>) -> Result<Vec<Partition>> {
        let (db_name, tbl_name) = names_of(table);
        let wanted = names.len();
        match self.0.call("get_partitions_by_names", PartitionsCall { db_name, tbl_name, names }).await? {
            PartitionsReply::Ok(partitions) if partitions.len() == wanted => Ok(partitions),
            PartitionsReply::Ok(partitions) => refuse!(
                "{} gave {} of {wanted} partitions that it had just listed: if some were dropped, try again",
                self.0.describe(),
                partitions.len()
            ),
            PartitionsReply::O1(error) => self.failed(error.message),
            PartitionsReply::O2(error) => self.failed(error.message),
        }
    }
}

#[async_trait]
impl Metastore for HiveMetastore {
    async fn databases(&self) -> Result<Vec<String>> {
        match self.0.call("get_all_databases", DatabasesCall {}).await? {
            DatabasesReply::Ok(names) => Ok(texts(names)),
            DatabasesReply::O1(error) => self.failed(error.message),
        }
    }

    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>> {
        // The metastore lists a database that is not there as an empty one.
        if !self.databases().await?.iter().any(|name| name.eq_ignore_ascii_case(database)) {
            return Ok(None);
        }
        match self.0.call("get_all_tables", TablesCall { db_name: FastStr::new(database) }).await? {
            TablesReply::Ok(names) => Ok(Some(texts(names))),
            TablesReply::O1(error) => self.failed(error.message),
        }
    }

    async fn table(&self, database: &str, table: &str) -> Result<Option<TableRecord>> {
        let found = self.fetch_table(FastStr::new(database), FastStr::new(table)).await?;
        Ok(found.map(|table| TableRecord {
            database: text(table.db_name),
            name: text(table.table_name),
            table_type: text(table.table_type),
            properties: properties(table.parameters),
            partition_keys: columns(table.partition_keys),
            storage: storage(table.sd),
        }))
    }

    fn partitions<'a>(
        &'a self,
        table: &'a TableRecord,
        filter: &'a PartitionFilter<'a>,
    ) -> BoxFuture<'a, Result<Partitions>> {
        Box::pin(async move {
            let (names, total) = self.names(table, filter).await?;
            if names.len() > MAX_LISTED {
                refuse!("it has more than {MAX_LISTED} partitions");
            }
            let chosen = filter.retain(names.into_iter().map(|name| (values_in(&name), name)).collect())?;
            check_scanned_partitions(chosen.len())?;
            let names: Vec<_> = chosen.into_iter().map(|(_, name)| name).collect();
            let calls: Vec<_> = names
                .chunks(PARTITIONS_IN_CALL)
                .map(|names| self.fetch_partitions(table, names.to_vec()))
                .collect();
            let fetched = futures::stream::iter(calls).buffered(CONCURRENT_CALLS).try_concat().await?;
            let with_values =
                |partition: Partition| (texts(partition.values.unwrap_or_default()), storage(partition.sd));
            Ok(Partitions { chosen: filter.retain(fetched.into_iter().map(with_values).collect())?, total })
        })
    }
}

fn names_of(table: &TableRecord) -> (FastStr, FastStr) {
    (FastStr::new(&table.database), FastStr::new(&table.name))
}

/// The values in a name such as `day=2025-01-01/city=a%2Fb`.
fn values_in(name: &str) -> Vec<String> {
    let values = name.split('/').filter_map(|part| part.split_once('='));
    values.map(|(_, value)| percent_decode_str(value).decode_utf8_lossy().into_owned()).collect()
}

fn text(value: Option<FastStr>) -> String {
    value.map(String::from).unwrap_or_default()
}

fn texts(values: Vec<FastStr>) -> Vec<String> {
    values.into_iter().map(String::from).collect()
}

fn properties(map: Option<AHashMap<FastStr, FastStr>>) -> BTreeMap<String, String> {
    map.into_iter().flatten().map(|(name, value)| (name.into(), value.into())).collect()
}

fn columns(fields: Option<Vec<FieldSchema>>) -> Vec<Column> {
    let column = |field: FieldSchema| Column { name: text(field.name), type_name: text(field.r#type) };
    fields.into_iter().flatten().map(column).collect()
}

fn storage(descriptor: Option<hive_metastore::StorageDescriptor>) -> StorageDescriptor {
    let descriptor = descriptor.unwrap_or_default();
    let serde = descriptor.serde_info.unwrap_or_default();
    StorageDescriptor {
        columns: columns(descriptor.cols),
        location: text(descriptor.location),
        input_format: text(descriptor.input_format),
        serde: text(serde.serialization_lib),
        serde_properties: properties(serde.parameters),
    }
}
