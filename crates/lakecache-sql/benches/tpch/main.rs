//! TPC-H on lakecache-sql beside stock DataFusion, in one run. Every answer is compared.
//!
//! `cargo bench -p lakecache-sql --bench tpch -- [cold] [warm] [ttl] [zstd] [scale=N] [rounds=N]`

mod workload;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakecache_sql::Session;
use lakecache_sql::datafusion::arrow::array::RecordBatch;
use lakecache_sql::datafusion::parquet::basic::Compression;
use lakecache_sql::datafusion::parquet::file::properties::WriterProperties;
use lakecache_sql::datafusion::prelude::SessionContext;
use lakecache_sql::lakecache::{Cache, Settings};
use lakecache_testkit::TestOrigin;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use tokio::runtime::{Handle, Runtime};
use workload::{TABLES, agree, answer, query};

/// The program's allocator, which both engines get.
#[cfg(feature = "program")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DELAY: Duration = Duration::from_millis(30);
const BYTES_PER_SECOND: u64 = 90_000_000;
/// As tpchgen-cli cuts lineitem.
const ROWS_IN_GROUP: usize = 113_000;

struct Bench {
    /// Holds the bucket `tpch`.
    data: PathBuf,
    origin: TestOrigin,
    io: Handle,
    /// The value of `metadata_ttl_seconds`.
    ttl: &'static str,
}

enum Engine {
    Stock(SessionContext),
    Ours { session: Session, cache: Cache, _directory: tempfile::TempDir },
}

impl Engine {
    async fn sql(&self, sql: &str) -> Vec<RecordBatch> {
        match self {
            Self::Stock(context) => context.sql(sql).await.unwrap().collect().await.unwrap(),
            Self::Ours { session, .. } => session.sql(sql).await.unwrap().collect().await.unwrap(),
        }
    }

    /// Defines the tables that `sql` names, all at once.
    async fn define(&self, folder: &str, sql: &str) {
        let names = |table: &&str| {
            sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_').any(|word| word == *table)
        };
        let define = async |table| {
            self.sql(&format!(
                "CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{folder}/{table}.parquet'"
            ))
            .await
        };
        futures::future::join_all(TABLES.iter().map(|table| table.0).filter(names).map(define)).await;
    }

    async fn settle(&self) {
        if let Self::Ours { cache, .. } = self {
            cache.flush().await;
            lakecache_parquet::pages_built().await;
        }
    }
}

impl Bench {
    fn store(&self) -> Arc<dyn ObjectStore> {
        let builder = AmazonS3Builder::new()
            .with_endpoint(self.origin.url())
            .with_allow_http(true)
            .with_bucket_name("tpch");
        Arc::new(
            builder
                .with_region("us-east-1")
                .with_access_key_id("key")
                .with_secret_access_key("secret")
                .build()
                .unwrap(),
        )
    }

    fn stock(&self) -> Engine {
        let context = SessionContext::new();
        context.register_object_store(&"s3://tpch".parse().unwrap(), self.store());
        Engine::Stock(context)
    }

    async fn ours(&self) -> Engine {
        let directory = tempfile::tempdir().unwrap();
        let settings = Settings::default()
            .with_directories([directory.path()])
            .with("datacache_mem_size", "2G")
            .unwrap();
        let settings = settings.with("datacache_disk_size", "2G").unwrap();
        let settings = settings.with("metadata_ttl_seconds", self.ttl).unwrap();
        let cache = Cache::builder(settings).runtime(self.io.clone()).build().unwrap();
        cache.ready().await;
        let builder = Session::builder(cache.clone())
            .with_store("s3://tpch", self.store())
            .with_io_runtime(self.io.clone());
        Engine::Ours {
            session: builder.attach(&SessionContext::new()).await.unwrap(),
            cache,
            _directory: directory,
        }
    }

    /// A new engine for each query. Defining its tables, which reads their footers, is timed too.
    async fn cold(&self) {
        let mut times = Vec::new();
        for sql in (1..=22).map(query) {
            let (mut pair, mut answers) = ([Duration::ZERO; 2], Vec::new());
            for (time, engine) in pair.iter_mut().zip([self.stock(), self.ours().await]) {
                let started = Instant::now();
                engine.define("s3://tpch", &sql).await;
                let batches = engine.sql(&sql).await;
                *time = started.elapsed();
                answers.push(answer(&batches));
                engine.settle().await;
            }
            assert!(agree(&answers[0], &answers[1]), "the answers differ for {sql}");
            times.push(pair);
        }
        report("Cold: stock DataFusion on the origin, and an empty cache for each query", &times);
    }

    /// The median of `rounds` runs of each query, which alternate between the engines.
    async fn warm(&self, rounds: usize) {
        let (engines, all) = ([self.stock(), self.ours().await], TABLES.map(|table| table.0).join(" "));
        engines[0].define(&self.data.join("tpch").to_string_lossy(), &all).await;
        engines[1].define("s3://tpch", &all).await;
        for sql in (1..=22).map(query) {
            engines[1].sql(&sql).await;
            engines[1].settle().await;
        }
        let mut times = Vec::new();
        for sql in (1..=22).map(query) {
            let (expected, mut runs) = (answer(&engines[0].sql(&sql).await), [Vec::new(), Vec::new()]);
            for _ in 0..rounds {
                for (engine, runs) in engines.iter().zip(&mut runs) {
                    let started = Instant::now();
                    let batches = engine.sql(&sql).await;
                    runs.push(started.elapsed());
                    assert!(agree(&answer(&batches), &expected), "the answers differ for {sql}");
                    engine.settle().await;
                }
            }
            times.push(runs.map(|mut runs| *runs.select_nth_unstable(rounds / 2).1));
        }
        report("Warm: stock DataFusion on local files, and a warm cache of the origin", &times);
    }
}

fn report(title: &str, times: &[[Duration; 2]]) {
    let line = |name: String, [stock, ours]: [Duration; 2]| {
        println!(
            "{name:>6} {:>9.3} {:>13.3} {:>6.2}",
            stock.as_secs_f64(),
            ours.as_secs_f64(),
            ours.div_duration_f64(stock)
        );
    };
    println!("{title}\n query   stock s   lakecache s  ratio");
    times.iter().enumerate().for_each(|(index, &pair)| line((index + 1).to_string(), pair));
    line("all".to_owned(), [0, 1].map(|engine| times.iter().map(|pair| pair[engine]).sum()));
}

/// Generates the files once, under cargo's directory for such things.
fn data(scale: f64, zstd: bool) -> PathBuf {
    let (codec, compression) =
        if zstd { ("zstd", Compression::ZSTD(Default::default())) } else { ("snappy", Compression::SNAPPY) };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("tpch-{scale}-{codec}"));
    if !folder.join("tpch").exists() {
        let unfinished = folder.join("unfinished");
        std::fs::create_dir_all(&unfinished).unwrap();
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_row_count(Some(ROWS_IN_GROUP));
        workload::generate(
            &unfinished,
            scale,
            tpchgen::text::TextPool::get_or_init_default(),
            &properties.build(),
        );
        std::fs::rename(unfinished, folder.join("tpch")).unwrap();
    }
    folder
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let number =
        |name: &str| arguments.iter().find_map(|argument| argument.strip_prefix(name)?.parse::<f64>().ok());
    let data = data(number("scale=").unwrap_or(1.0), has("zstd"));
    let origin = TestOrigin::serve_directory(&data, 0).unwrap();
    origin.set_delay(DELAY);
    origin.set_rate(BYTES_PER_SECOND);
    let (io, queries) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let ttl = if has("ttl") { "3600" } else { "auto" };
    let bench = Bench { data, origin, io: io.handle().clone(), ttl };
    if has("cold") || !has("warm") {
        queries.block_on(bench.cold());
    }
    if has("warm") || !has("cold") {
        queries.block_on(bench.warm(number("rounds=").map_or(3, |rounds| rounds as usize).max(1)));
    }
}
