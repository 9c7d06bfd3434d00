//! Mutants of what MySQL clients send. The server runs on this thread, with one store in memory and no other.

use std::sync::Arc;

use lakecache_fuzz::Fuzzer;
use lakecache_sql::Session;
use lakecache_sql::datafusion::prelude::{SessionConfig, SessionContext};
use lakecache_sql::internal::serve_one;
use lakecache_sql::lakecache::{Cache, Settings};
use object_store::memory::InMemory;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use crate::lake::rows;

const PROTOCOL_41: u32 = 0x8200;
/// Adds a database, several statements and a plugin.
const EVERYTHING: u32 = PROTOCOL_41 | 0xb_0008;

struct Server {
    runtime: Runtime,
    store: Arc<InMemory>,
    session: Session,
}

async fn open(store: &Arc<InMemory>) -> Session {
    let cache = Cache::new(Settings::default().with("warehouse", "s3://lake/").unwrap()).unwrap();
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    Session::builder(cache).with_store("s3://lake", store.clone()).attach(&context).await.unwrap()
}

impl Server {
    fn new() -> Self {
        let (runtime, store) = (Builder::new_current_thread().enable_all().build().unwrap(), Arc::default());
        Self { session: runtime.block_on(open(&store)), runtime, store }
    }

    /// The packets that answer `input`, which must be whole.
    fn answers(&self, password: Option<&str>, input: &[u8]) -> Vec<Vec<u8>> {
        let (mut client, server) = tokio::io::duplex(1 << 20);
        let talk = async {
            let mut output = Vec::new();
            let _ = client.write_all(input).await.and(client.shutdown().await);
            client.read_to_end(&mut output).await.unwrap();
            output
        };
        let ((), output) =
            self.runtime.block_on(async { tokio::join!(serve_one(&self.session, password, server), talk) });
        let (mut rest, mut packets) = (&output[..], Vec::new());
        while let Some(header) = rest.split_off(..4) {
            let length = u32::from_le_bytes([header[0], header[1], header[2], 0]);
            packets.push(rest.split_off(..length as usize).unwrap().to_vec());
        }
        assert!(rest.is_empty());
        packets
    }

    /// Whether the statement succeeds.
    fn runs(&self, sql: &[u8]) -> bool {
        let input = [login(PROTOCOL_41, b"root\0\0"), command(&[b"\x03", sql].concat()), command(b"\x01")];
        !self.answers(None, &input.concat()).iter().any(|packet| is_error(packet))
    }

    fn names(&self, session: &Session) -> Vec<String> {
        let sql = "SELECT table_schema, table_name FROM information_schema.tables ORDER BY 1, 2";
        self.runtime.block_on(rows(session, sql))
    }
}

fn packet(sequence: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32 | sequence << 24).to_le_bytes(), payload].concat()
}

fn command(payload: &[u8]) -> Vec<u8> {
    packet(0, payload)
}

fn login(capabilities: u32, fields: &[u8]) -> Vec<u8> {
    packet(1, &[&capabilities.to_le_bytes()[..], &[0; 28], fields].concat())
}

fn is_error(packet: &[u8]) -> bool {
    packet.first() == Some(&0xff)
}

#[test]
fn no_handshake_gets_past_the_password() {
    let (server, proof) = (Server::new(), "p".repeat(20));
    let samples = [
        login(PROTOCOL_41, format!("root\0\x14{proof}").as_bytes()),
        login(EVERYTHING, format!("root\0\x14{proof}public\0mysql_native_password\0").as_bytes()),
        [login(EVERYTHING, b"root\0\0\0caching_sha2_password\0"), packet(3, &[7; 32])].concat(),
        [login(EVERYTHING, b"\0\x01x\0dialog\0"), packet(3, b"")].concat(),
    ];
    Fuzzer::new(samples).rounds(1000).allowance(1 << 20).run(|input| {
        let answers = server.answers(Some("sesame"), input);
        assert!(answers.iter().all(|packet| packet.first() != Some(&0)), "it was let in");
        answers.last().is_some_and(|packet| packet.ends_with(b"wrong password"))
    });
}

#[test]
fn packets() {
    let server = Server::new();
    let commands: [&[u8]; 8] = [
        b"\x0e",
        b"\x02public",
        b"\x04t\0",
        b"\x1b\0\0",
        b"\x1f",
        b"\x19\x01\0\0\0",
        b"\x03BEGIN; COMMIT",
        b"\x01",
    ];
    // A statement is prepared, sent a value ahead, run with that and a number, and reset.
    let prepared: [&[u8]; 4] = [
        b"\x16SET sql_mode = ?, wait_timeout = ?",
        b"\x18\x01\0\0\0\0\0TRADITIONAL",
        b"\x17\x01\0\0\0\0\x01\0\0\0\0\x01\xfd\0\x02\0\x07\0",
        b"\x1a\x01\0\0\0",
    ];
    let samples = [
        [login(EVERYTHING, b"root\0\0public\0mysql_native_password\0"), commands.map(command).concat()]
            .concat(),
        [login(PROTOCOL_41, b"\0\0"), command(b"\x03SHOW TABLES"), command(b"\x0e")].concat(),
        [login(PROTOCOL_41, b"\0\0"), prepared.map(command).concat()].concat(),
    ];
    Fuzzer::new(samples).rounds(1000).allowance(2 << 20).run(|input| {
        let answers = server.answers(None, input);
        answers.len() > 1 && !answers.iter().any(|packet| is_error(packet))
    });
}

const WORDS: &str = "( ) , ; . = - ' \" ` \\ /* */ /*! -- # @@ @ 0 -1 1e999 18446744073709551616 N'a' X'41' $1 é İ NULL \
    DEFAULT GLOBAL TABLE VIEW DATABASE CATALOG EXTERNAL EXISTS AS LIKE FROM PROPERTIES LOCATION ANALYZE EXPLAIN";

#[test]
fn statements_that_steer_the_cache() {
    let server = Server::new();
    assert!(server.runs(b"CREATE TABLE t AS SELECT 1 AS id"));
    let samples = [
        "CACHE SELECT id FROM t WHERE id > 0 PROPERTIES('priority'='0', \"verbose\"=\"true\")",
        "SET populate_datacache_mode = 'never', @@session.enable_file_pagecache = DEFAULT, autocommit = 0",
        "SET NAMES utf8mb4 COLLATE utf8mb4_bin",
        "SET time_zone = '+08:00', datafusion.execution.batch_size = 100",
        "SET GLOBAL metadata_ttl_seconds = 2.5",
        "SET CATALOG datafusion",
        "UPDATE be_configs SET VALUE=\"7200\" WHERE NAME=\"datacache_disk_idle_seconds_for_expansion\" AND BE_ID=10001",
        "SHOW GLOBAL VARIABLES LIKE '%cache\\_%'",
        "SHOW FULL COLUMNS FROM t IN public",
        "SHOW CREATE TABLE `public`.T",
        "EXPLAIN VERBOSE SELECT @@version, id FROM t",
        "ANALYZE TABLE t",
        "REFRESH EXTERNAL TABLE datafusion.public.t",
        "USE public /* here */ -- now",
        "START TRANSACTION",
        "KILL QUERY 1",
    ];
    let pin = "CACHE SELECT id FROM t WHERE false PROPERTIES('priority'='1', 'ttl'='P1DT2H3M4.5S')";
    let fuzzer = Fuzzer::new(samples.into_iter().chain([pin])).words(WORDS);
    fuzzer.rounds(1500).allowance(8 << 20).run(|sql| server.runs(sql));
}

#[test]
fn definitions_that_were_accepted_are_found_after_a_restart() {
    let server = Server::new();
    assert!(server.runs(b"CREATE TABLE t AS SELECT 1 AS id"));
    let samples = [
        "CREATE DATABASE IF NOT EXISTS `sh;op`",
        "CREATE OR REPLACE VIEW v (a, `b`) AS SELECT 1 - -1, 'it''s' /* two */ AS text",
        "CREATE TABLE IF NOT EXISTS n (id INT NOT NULL COMMENT \"id\", m DECIMAL(9, 2) DEFAULT 1.5, l ARROW('List(Int8)')) \
         ENGINE = OLAP DUPLICATE KEY (id) PARTITION BY (id) DISTRIBUTED BY HASH (id) BUCKETS 4 PROPERTIES ('a' = 'b')",
        "CREATE OR REPLACE EXTERNAL TABLE e (a INT, b DATE) STORED AS CSV PARTITIONED BY (b) LOCATION 's3://lake/e/' \
         OPTIONS ('format.delimiter' '|')",
        "DROP TABLE IF EXISTS public.n",
        "DROP VIEW IF EXISTS v",
    ];
    Fuzzer::new(samples).words(WORDS).rounds(1000).allowance(8 << 20).run(|sql| server.runs(sql));
    let restarted = server.runtime.block_on(open(&server.store));
    assert_eq!(server.names(&restarted), server.names(&server.session));
}
