//! Runs the examples of the SQL pages and of `--help` as they stand, but for addresses.

use std::sync::Arc;

use lakecache_sql::Session;
use lakecache_sql::datafusion::prelude::SessionContext;
use lakecache_sql::lakecache::{Cache, Settings};

use crate::iceberg::rest_catalog;
use crate::lake::{Lake, bucket, numbers, parquet};
use crate::process::{Running, Site, succeed};

const ORDERS: &str = "CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 's3://lake/orders/';";

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(String::from).collect()
}

fn after<'a>(prompt: &'a str, block: &'a str) -> impl Iterator<Item = &'a str> {
    block.lines().filter_map(move |line| line.strip_prefix(prompt))
}

async fn lake() -> Lake {
    let lake = Lake::new().await;
    lake.put("orders/day=2025-01-01/a", parquet([("id", numbers([1, 2])), ("price", numbers([700, 31]))]));
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn the_statements_run() {
    let (site, lake) = (Site::new(), lake().await);
    let (catalog, _) = rest_catalog(&lake).await;
    let run = |script: &str| {
        let mut command = site.program(&["--format", "csv", "--origin", &lake.origin.url()]);
        command.args(["-c", script]);
        command.env("CATALOG_CREDENTIAL", "me:open");
        command
    };
    let typed: String = after("lakecache> ", &blocks("sql.md", "console")[0]).collect();
    assert!(succeed(&mut run(&typed)).starts_with("sum(price)\n731\nProfile\n"));
    let printed = succeed(&mut run(&[ORDERS, &blocks("sql-cache.md", "sql").concat()].concat()));
    assert!(printed.contains("PINNED_SIZE") && printed.contains(&(10u64 << 30).to_string()), "{printed}");
    let mut tables = run(&[ORDERS, &blocks("sql-tables.md", "sql").concat()].concat());
    tables.args([
        "-c",
        &blocks("sql-catalogs.md", "sql").concat().replace("https://catalog.example.com", &catalog),
    ]);
    assert_eq!(succeed(tables.args(["--set", "warehouse=warehouse"])), "count(*)\n1\n");
    assert_eq!(lake.origin.object("lake/out.csv").unwrap(), "id,note,day\n1,,2025-01-01\n");
    for page in ["sql.md", "sql-server.md", "sql-starrocks.md"] {
        assert!(blocks(page, "sql").is_empty(), "{page} has examples that this test must run");
    }
}

#[test]
fn the_server_starts_and_takes_the_client() {
    let (site, block) = (Site::new(), &blocks("sql-server.md", "console")[0]);
    let [server, client] = after("$ ", block).collect::<Vec<_>>()[..] else { panic!("{block}") };
    let flags =
        server.strip_prefix("LAKECACHE_MYSQL_PASSWORD=... lakecache-sql --mysql-listen 0.0.0.0:9030 ");
    let mut server = site.program(&flags.unwrap().split(' ').collect::<Vec<_>>());
    let (_server, ports) = Running::server(server.env("LAKECACHE_MYSQL_PASSWORD", "sesame"));
    let client = client.replace("HOST", "127.0.0.1").replace("9030", &ports[0].to_string());
    let client = client.replacen(' ', " --no-defaults ", 1) + "sesame -e 'CREATE DATABASE shop'";
    succeed(site.command("sh").args(["-c", &client]));
    assert!(site.origin.object("lake/warehouse/_definitions.sql").is_some());
}

#[test]
fn the_script_in_the_help_runs() {
    let site = Site::new();
    std::fs::write(site.path("tables.sql"), ORDERS.replace("orders/", "t/")).unwrap();
    let help = succeed(&mut site.program(&["--help"]));
    let flags = after("  lakecache-sql -f", &help).next().unwrap();
    let line = format!("\"$0\" -f{flags}");
    let printed = succeed(site.command("sh").args(["-c", &line, env!("CARGO_BIN_EXE_lakecache-sql")]));
    assert_eq!(printed, "count(*)\n16000\n");
}

#[tokio::test]
#[rustfmt::skip]
async fn the_library_example_runs() -> Result<(), Box<dyn std::error::Error>> {
    let (lake, directory) = (lake().await, tempfile::tempdir()?);
    let (s3, ssd): (Arc<_>, _) = (bucket(&lake.origin), directory.path());

    let context = SessionContext::new();
    let cache = Cache::new(Settings::default().with_directories([ssd]).with("datacache_disk_size", "1G")?)?;
    let session = Session::builder(cache).with_store("s3://lake", s3).attach(&context).await?;

    context.sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/orders/'").await?;
    context.table("t").await?.select_columns(&["id"])?.show().await?;
    session.sql("CACHE SELECT id FROM t").await?;

    let here: Vec<_> = include_str!("docs.rs").lines().map(str::trim).collect();
    assert!(here.join("\n").contains(&blocks("sql.md", "rust")[0]));
    Ok(())
}
