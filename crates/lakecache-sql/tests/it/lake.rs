//! A counting origin with the bucket `lake`, a cache with a disk tier, and a session on them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lakecache_sql::Session;
use lakecache_sql::datafusion::arrow::array::{
    ArrayRef, Int64Array, MapArray, RecordBatch, StringArray, StructArray,
};
use lakecache_sql::datafusion::arrow::buffer::OffsetBuffer;
use lakecache_sql::datafusion::arrow::datatypes::Field;
use lakecache_sql::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use lakecache_sql::datafusion::parquet::arrow::ArrowWriter;
use lakecache_sql::datafusion::parquet::basic::Compression;
use lakecache_sql::datafusion::parquet::file::properties::WriterProperties;
use lakecache_sql::datafusion::prelude::{SessionConfig, SessionContext};
use lakecache_sql::lakecache::{Cache, Settings};
use lakecache_testkit::{LoggedRequest, TestOrigin, random_bytes};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use tempfile::TempDir;

pub struct Lake {
    pub origin: TestOrigin,
    pub cache: Cache,
    pub session: Session,
    directory: TempDir,
}

pub fn bucket(origin: &TestOrigin) -> Arc<dyn ObjectStore> {
    let builder =
        AmazonS3Builder::new().with_endpoint(origin.url()).with_allow_http(true).with_bucket_name("lake");
    Arc::new(
        builder
            .with_region("us-east-1")
            .with_access_key_id("key")
            .with_secret_access_key("secret")
            .build()
            .unwrap(),
    )
}

impl Lake {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    /// With the default freshness, where other tests have a long TTL.
    pub async fn without_ttl() -> Self {
        Self::with(&[("metadata_ttl_seconds", "auto")]).await
    }

    pub async fn with(settings: &[(&str, &str)]) -> Self {
        let origin = TestOrigin::start();
        origin.create_bucket("lake");
        Self::open(origin, tempfile::tempdir().unwrap(), settings).await
    }

    async fn open(origin: TestOrigin, directory: TempDir, given: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default().with_directories([directory.path()]);
        let usual = [
            ("datacache_mem_size", "128M"),
            ("datacache_disk_size", "256M"),
            ("datacache_block_size", "16K"),
            ("metadata_ttl_seconds", "3600"),
        ];
        usual.iter().chain(given).for_each(|(name, value)| settings.set(name, value).unwrap());
        let cache = Cache::new(settings).unwrap();
        cache.ready().await;
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        let session = Session::builder(cache.clone())
            .with_store("s3://lake", bucket(&origin))
            .attach(&context)
            .await
            .unwrap();
        Self { origin, cache, session, directory }
    }

    /// A new cache and session on the same directory and origin.
    pub async fn restart(self, settings: &[(&str, &str)]) -> Self {
        self.cache.close().await;
        let Self { origin, directory, cache, session } = self;
        drop((cache, session));
        Self::open(origin, directory, settings).await
    }

    pub fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        self.origin.put(&format!("lake/{key}"), bytes);
    }

    /// Copies a local folder to `prefix`.
    pub fn upload(&self, folder: &Path, prefix: &str) {
        for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let key = format!("{prefix}/{}", entry.file_name().to_string_lossy());
            match entry.path().is_dir() {
                true => self.upload(&entry.path(), &key),
                false => self.put(&key, std::fs::read(entry.path()).unwrap()),
            }
        }
    }

    pub async fn define(&self, name: &str, kind: &str, key: &str) {
        self.rows(&format!("CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION 's3://lake/{key}'")).await;
    }

    /// `t` has the partitions `day` = 1, 2 and 3, and `single` has none. Each file is [`wide`].
    pub async fn with_tables(self) -> Self {
        for key in ["t/day=1/a", "t/day=2/a", "t/day=3/a", "single/a"] {
            self.put(key, wide());
        }
        self.define("t", "PARQUET", "t/").await;
        self.define("single", "PARQUET", "single/").await;
        self
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.session, sql).await
    }

    pub async fn error(&self, sql: &str) -> String {
        match async { self.session.sql(sql).await?.collect().await }.await {
            Ok(batches) => panic!("{sql} gave {:?}", text(&batches)),
            Err(error) => error.to_string(),
        }
    }

    pub async fn assert_refused(&self, sql: &str, cause: &str) {
        let error = self.error(sql).await;
        assert!(error.contains(cause), "{sql} failed with {error:?}, which lacks {cause:?}");
    }

    pub async fn settle(&self) {
        self.cache.flush().await;
        lakecache_parquet::pages_built().await;
    }

    /// The requests that a statement causes, but for listings.
    pub async fn requests(&self, sql: &str) -> Vec<LoggedRequest> {
        self.settle().await;
        self.origin.take_requests();
        self.rows(sql).await;
        self.settle().await;
        self.origin
            .take_requests()
            .into_iter()
            .filter(|request| request.parameter("list-type").is_none())
            .collect()
    }

    /// The bytes of objects that a statement makes the cache fetch.
    pub async fn fetched(&self, sql: &str) -> u64 {
        let fetched = || self.cache.stats()[lakecache_sql::lakecache::Counter::OriginBytes];
        self.settle().await;
        let before = fetched();
        self.rows(sql).await;
        self.settle().await;
        fetched() - before
    }

    /// The `name=value` lines of a query's only scan.
    pub async fn explain(&self, sql: &str) -> HashMap<String, String> {
        let lines = self.rows(&format!("EXPLAIN VERBOSE {sql}")).await;
        let scan = lines.iter().skip_while(|line| *line != "Scan 1:").skip(1);
        scan.map(|line| line.trim().split_once('=').unwrap())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Checks a query's rows cold, then warm without a request, and then from disk without a byte of data.
    pub async fn assert_cached(&self, sql: &str, expected: &[&str]) {
        self.rows("SET populate_datacache_mode = 'always'").await;
        assert_eq!(self.rows(sql).await, expected, "{sql}");
        assert_eq!(self.fetched(sql).await, 0, "{sql}");
        self.cache.set("disable_storage_page_cache", "true").unwrap();
        assert_eq!(self.fetched(sql).await, 0, "{sql}");
        assert_eq!(self.rows(sql).await, expected, "{sql}");
        self.cache.set("disable_storage_page_cache", "false").unwrap();
        self.rows("SET populate_datacache_mode = DEFAULT").await;
    }
}

pub async fn rows(session: &Session, sql: &str) -> Vec<String> {
    match async { session.sql(sql).await?.collect().await }.await {
        Ok(batches) => text(&batches),
        Err(error) => panic!("{sql} failed: {error}"),
    }
}

/// Each row's values, separated by commas.
pub fn text(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let row = |batch: &RecordBatch, row| {
        let value =
            |column: &ArrayRef| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string();
        batch.columns().iter().map(value).collect::<Vec<_>>().join(",")
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect()
}

pub fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn strings(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// One row, whose map has `value` under the key `k`. `field` makes the key's field and the value's.
pub fn map_of(value: ArrayRef, field: impl Fn(&str, &ArrayRef) -> Field) -> ArrayRef {
    let key = strings(&["k"]);
    let fields = vec![field("key", &key).with_nullable(false), field("value", &value)];
    let entries = StructArray::new(fields.into(), vec![key, value], None);
    let entry = Arc::new(Field::new_struct("key_value", entries.fields().clone(), false));
    Arc::new(MapArray::new(entry, OffsetBuffer::from_lengths([1]), entries, None, false))
}

pub fn field_for(name: &str, values: &ArrayRef) -> Field {
    Field::new(name, values.data_type().clone(), true)
}

pub fn encode(batch: &RecordBatch, rows_in_group: usize) -> Bytes {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(rows_in_group));
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

pub fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Bytes {
    encode(&RecordBatch::try_from_iter(columns).unwrap(), 4)
}

pub const WIDE_ROWS: i64 = 16_000;

/// Four row groups of some 130 KB: `id` counts from 0, and `a` and `b` are noise.
pub fn wide() -> Bytes {
    static FILE: std::sync::LazyLock<Bytes> = std::sync::LazyLock::new(|| {
        let noise = |seed| {
            numbers(
                random_bytes(seed, WIDE_ROWS as usize * 8)
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&bytes| i64::from_le_bytes(bytes) >> 16),
            )
        };
        let columns = [("id", numbers(0..WIDE_ROWS)), ("a", noise(1)), ("b", noise(2))];
        encode(&RecordBatch::try_from_iter(columns).unwrap(), WIDE_ROWS as usize / 4)
    });
    FILE.clone()
}
