//! The MySQL server, with the `mariadb` or `mysql` client and with raw packets.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use lakecache_testkit::{Fault, Gate};

use crate::process::{Running, Site, fail, outcome, succeed};

const DEFINE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'";

fn client(site: &Site, port: u16, sql: &str) -> Command {
    let installed =
        ["mariadb", "mysql"].into_iter().find(|name| Command::new(name).arg("--version").output().is_ok());
    let mut command = site.command(installed.expect("these tests need the mariadb or mysql client"));
    command.args([
        "--no-defaults",
        "--batch",
        "--skip-column-names",
        "-uroot",
        "-h127.0.0.1",
        &format!("-P{port}"),
        "-e",
        sql,
    ]);
    command
}

/// A connection to a server without a password.
struct Raw(TcpStream, u32);

impl Raw {
    fn connect(port: u16) -> Self {
        let mut raw = Self(TcpStream::connect(("127.0.0.1", port)).unwrap(), 0);
        let greeting = raw.receive();
        let id = &greeting[greeting.iter().position(|&byte| byte == 0).unwrap() + 1..];
        raw.1 = u32::from_le_bytes(*id.first_chunk().unwrap());
        raw.send(1, &[&0x8200u32.to_le_bytes()[..], &[0; 28], b"root\0\0"].concat());
        assert_eq!(raw.receive()[0], 0);
        raw
    }

    fn send(&mut self, sequence: u8, payload: &[u8]) {
        self.0
            .write_all(
                &[&(payload.len() as u32 | u32::from(sequence) << 24).to_le_bytes()[..], payload].concat(),
            )
            .unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut header = [0; 4];
        self.0.read_exact(&mut header).unwrap();
        let mut payload = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
        self.0.read_exact(&mut payload).unwrap();
        payload
    }

    fn error_code(&mut self) -> u16 {
        match self.receive()[..] {
            [0xff, low, high, ..] => u16::from_le_bytes([low, high]),
            ref other => panic!("{other:?} is no error"),
        }
    }
}

#[test]
fn clients_prove_the_password_and_have_sessions_of_their_own() {
    let site = Site::new();
    fail(&mut site.program(&["--mysql-listen", "192.0.2.1:0"]), "LAKECACHE_MYSQL_PASSWORD");
    let (mut server, ports) =
        Running::server(site.program(&["-c", DEFINE]).env("LAKECACHE_MYSQL_PASSWORD", "sesame"));
    let as_root = |sql| {
        let mut command = client(&site, ports[0], sql);
        command.arg("-psesame");
        command
    };
    fail(&mut client(&site, ports[0], "SELECT 1"), "1045");
    fail(client(&site, ports[0], "SELECT 1").arg("-psesamE"), "1045");
    fail(as_root("SELECT 1").arg("nowhere"), "1049");
    let set =
        "SET populate_datacache_mode = 'never'; SELECT @@populate_datacache_mode; SELECT max(id) FROM t";
    assert_eq!(succeed(as_root(set).arg("default")), "never\n15999\n");
    assert_eq!(
        succeed(as_root("SELECT @@populate_datacache_mode").arg("--default-auth=caching_sha2_password")),
        "auto\n"
    );
    fail(&mut as_root("SHOW PROFILE"), "no profile");
    server.signal("TERM");
    assert!(server.0.wait().unwrap().success());
}

#[test]
fn columns_have_mysqls_types_and_rows_may_be_larger_than_a_frame() {
    let site = Site::new();
    let (_server, ports) = Running::server(&mut site.program(&[]));
    let columns = [
        ("true", "TINY", "1"),
        ("CAST(-2 AS SMALLINT)", "SHORT", "-2"),
        ("CAST(3 AS INT)", "LONG", "3"),
        ("18446744073709551615", "LONGLONG", "18446744073709551615"),
        ("1.5e0", "DOUBLE", "1.5"),
        ("CAST(1.5 AS DECIMAL(6, 2))", "NEWDECIMAL", "1.50"),
        ("DATE '2025-01-02'", "DATE", "2025-01-02"),
        ("CAST('2025-01-02 03:04:05.5' AS DATETIME)", "DATETIME", "2025-01-02 03:04:05.500000"),
        ("X'41'", "BLOB", "A"),
        ("'süd'", "VAR_STRING", "süd"),
        ("NULL", "NULL", "NULL"),
    ];
    let sql = format!("SELECT {}", columns.map(|column| column.0).join(", "));
    let run = |flags: &[&str]| {
        succeed(client(&site, ports[0], &sql).arg("--default-character-set=utf8mb4").args(flags))
    };
    assert_eq!(run(&[]).trim_end(), columns.map(|column| column.2).join("\t"));
    let described = run(&["--table", "--column-type-info"]);
    let types: Vec<_> =
        described.lines().filter_map(|line| line.strip_prefix("Type:")).map(str::trim).collect();
    assert_eq!(types, columns.map(|column| column.1));
    assert_eq!(described.matches("UNSIGNED").count(), 1);

    let large =
        succeed(client(&site, ports[0], "SELECT repeat('x', 17000000), 7").arg("--max-allowed-packet=64M"));
    assert!(large.len() == 17_000_003 && large.ends_with("x\t7\n"));
}

#[test]
fn tls_is_offered_and_can_be_required() {
    let (site, issued) = (Site::new(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    std::fs::write(site.path("certificate.pem"), issued.cert.pem()).unwrap();
    std::fs::write(site.path("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    let flags = [
        "--mysql-require-tls",
        "--set",
        "tls_certificate_path=certificate.pem",
        "--set",
        "tls_key_path=key.pem",
    ];
    let (_server, ports) = Running::server(site.program(&flags).env("LAKECACHE_MYSQL_PASSWORD", "sesame"));
    assert_eq!(
        succeed(client(&site, ports[0], "SELECT 1").args(["-psesame", "--ssl-ca=certificate.pem"])),
        "1\n"
    );
    let mut plain = Raw(TcpStream::connect(("127.0.0.1", ports[0])).unwrap(), 0);
    plain.receive();
    plain.send(1, &[&0x8200u32.to_le_bytes()[..], &[0; 28], b"root\0\0"].concat());
    assert_eq!(plain.error_code(), 3159);
}

#[test]
fn a_remote_client_reaches_only_what_the_node_serves() {
    let site = Site::new();
    site.origin.put("private/a.csv", "n\n1\n");
    for folder in ["mounted", "warehouse-next-door"] {
        std::fs::create_dir(site.path(folder)).unwrap();
        std::fs::write(site.path(&format!("{folder}/a.csv")), "n\n2\n").unwrap();
    }
    let flags = [
        "--origin",
        &site.origin.url(),
        "--mount",
        "m=mounted",
        "--set",
        "allowed_buckets=lake",
        "--set",
        "warehouse=warehouse",
    ];
    let owners = "CREATE EXTERNAL TABLE owners STORED AS CSV LOCATION 's3://private/'; SELECT * FROM owners";
    let (_server, ports) = Running::server(site.program(&flags).args(["-c", owners]).stdout(Stdio::null()));
    let run = |sql: &str| client(&site, ports[0], sql);
    let allowed = format!(
        "{DEFINE}; CREATE EXTERNAL TABLE m STORED AS CSV LOCATION 's3://m/'; CREATE TABLE n AS SELECT * FROM m; SELECT * FROM n"
    );
    assert_eq!(succeed(&mut run(&allowed)), "2\n");

    let elsewhere = [
        "s3://private/a.csv",
        "warehouse-next-door/a.csv",
        "warehouse/../mounted/a.csv",
        "warehouse/_definitions.sql",
    ];
    for location in
        elsewhere.map(String::from).into_iter().chain([format!("{}/private/a.csv", site.origin.url())])
    {
        fail(
            &mut run(&format!("CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{location}'")),
            "access denied",
        );
        fail(&mut run(&format!("COPY m TO '{location}' STORED AS CSV")), "access denied");
    }
    let catalog = format!(
        "CREATE EXTERNAL CATALOG c PROPERTIES ('type' = 'iceberg', 'iceberg.catalog.uri' = '{}')",
        site.origin.url()
    );
    for sql in [
        "SELECT * FROM owners",
        "SET GLOBAL allowed_buckets = ''",
        "UPDATE be_configs SET VALUE = 'false' WHERE NAME = 'READ_ONLY'",
        &catalog,
    ] {
        fail(&mut run(sql), "access denied");
    }
}

#[test]
fn a_write_to_a_mount_stays_where_the_mount_shows_it() {
    let site = Site::new();
    for folder in ["mounted", "outside"] {
        std::fs::create_dir(site.path(folder)).unwrap();
    }
    std::os::unix::fs::symlink("../outside", site.path("mounted/link")).unwrap();
    let define = "CREATE EXTERNAL TABLE t (n INT, p STRING) STORED AS CSV PARTITIONED BY (p) LOCATION 's3://m/t/' \
        OPTIONS ('format.allow_empty' 'true')";
    let (_server, ports) = Running::server(&mut site.program(&["--mount", "m=mounted", "-c", define]));
    fail(&mut client(&site, ports[0], "COPY (SELECT 1) TO 's3://m/link/a.csv'"), "symbolic link");
    assert_eq!(std::fs::read_dir(site.path("outside")).unwrap().count(), 0);
    fail(&mut client(&site, ports[0], "INSERT INTO t VALUES (1, 'a'), (2, 'b/..')"), "dot segment");
    assert_eq!(succeed(&mut client(&site, ports[0], "SELECT count(*) FROM t")), "0\n");
}

#[test]
fn no_statement_is_deep_enough_to_end_the_server() {
    let site = Site::new();
    let (_server, ports) = Running::server(&mut site.program(&[]));
    let mut raw = Raw::connect(ports[0]);
    for (start, repeated, end) in [
        ("SELECT X'41'", "||X'41'", ""),
        ("SELECT ?", " - ?", ""),
        ("SELECT a.*", " - a.*", ""),
        ("SELECT 'a'", " ILIKE 'a'", ""),
        ("SELECT now()", " AT TIME ZONE 'UTC'", ""),
        ("SELECT 1", " MINUS SELECT 1", ""),
        ("SELECT a", ".a", ""),
        ("SELECT ", "INTERVAL ", "1"),
        ("SELECT CAST(1 AS ", "Nullable(", ""),
        ("SELECT CAST(1 AS ", "ARRAY<", ""),
        ("SELECT arrow_cast(1, '", "List(", "')"),
        ("SELECT CAST(1 AS ARROW('", "List(", "'))"),
    ] {
        raw.send(0, format!("\x03{start}{}{end}", repeated.repeat(20_000)).as_bytes());
        let error = String::from_utf8_lossy(&raw.receive()).into_owned();
        assert!(error.contains("too deeply") || error.contains("4000 operators"), "{repeated}: {error}");
    }
}

#[test]
fn the_admin_api_works_here_and_its_read_only_binds_clients() {
    let site = Site::new();
    let (_server, ports) =
        Running::server(&mut site.program(&["--admin-listen", "127.0.0.1:0", "-c", DEFINE]));
    let http = |line: &str, body: &str| {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", ports[0])).unwrap(), String::new());
        write!(
            socket,
            "{line} HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        reply
    };
    assert!(http("GET /", "").contains("<html"));
    assert!(!http("GET /api/stats", "").replace(' ', "").contains("\"OriginBytes\":0,"));
    http("PUT /api/config/read_only", "true");
    fail(&mut client(&site, ports[1], "INSERT INTO t (id) VALUES (1)"), "read_only");
}

#[tokio::test]
async fn rows_stream_and_a_statement_can_be_killed() {
    let (site, gate) = (Site::new(), Gate::new());
    let (_server, ports) = Running::server(&mut site.program(&["-c", DEFINE]));
    let mut endless = Raw::connect(ports[0]);
    endless.send(0, b"\x03SELECT value FROM range(1000000000000000)");
    assert_eq!([(); 5].map(|()| endless.receive())[3..], [b"\x010", b"\x011"]);
    drop(endless);

    site.origin.inject(Fault::Hold(gate.clone()).on("GET").under("lake/t/day"));
    let mut waiting = Raw::connect(ports[0]);
    waiting.send(0, b"\x03SELECT sum(id) FROM t");
    gate.reached(1).await;
    succeed(&mut client(&site, ports[0], &format!("KILL QUERY {}", waiting.1)));
    assert_eq!(waiting.error_code(), 1317);
    waiting.send(0, b"\x0e");
    assert_eq!(waiting.receive()[0], 0);
}

#[test]
fn bad_statements_and_packets_end_nothing_but_themselves() {
    let site = Site::new();
    let (_server, ports) = Running::server(&mut site.program(&[]));
    let mut raw = Raw::connect(ports[0]);
    let commands: [(&[u8], _); 6] = [
        (b"\x03SELEC", 1064),
        (b"\x03SELECT * FROM x", 1146),
        (b"\x03SELECT 1; SELECT 2", 1105),
        (b"\x03\xff", 1300),
        (b"\x17\x07\0\0\0\0\x01\0\0\0", 1243),
        (b"", 1047),
    ];
    for (command, code) in commands {
        raw.send(0, command);
        assert_eq!(raw.error_code(), code, "{command:?}");
    }
    raw.send(0, &vec![3; 0xff_ffff]);
    raw.send(1, b"   ");
    assert_eq!(raw.error_code(), 1153);
    for (reply, code) in [(&b"\x01\0\0\x01x"[..], 1043), (b"GET ", 1156), (b"\xff\xff\xff\x01", 1153)] {
        let mut stranger = Raw(TcpStream::connect(("127.0.0.1", ports[0])).unwrap(), 0);
        stranger.receive();
        stranger.0.write_all(reply).unwrap();
        assert_eq!(stranger.error_code(), code);
    }
    let (succeeded, out, _) = outcome(client(&site, ports[0], "SELECT 1").output().unwrap());
    assert!(succeeded && out == "1\n");
}

#[test]
fn without_a_password_another_user_of_the_machine_is_refused() {
    use std::os::unix::process::CommandExt;

    if Command::new("id").arg("-u").output().unwrap().stdout != b"0\n" {
        return eprintln!("skipped: acting as another user needs root");
    }
    let site = Site::new();
    let (_server, ports) = Running::server(&mut site.program(&[]));
    assert_eq!(succeed(&mut client(&site, ports[0], "SELECT 1")), "1\n");
    let mut as_nobody = Command::new("bash");
    as_nobody.args(["-c", &format!("cat </dev/tcp/127.0.0.1/{}", ports[0])]).current_dir("/").uid(65534);
    let reply = as_nobody.output().unwrap().stdout;
    assert_eq!(reply[4..7], [0xff, 0x15, 0x04], "error 1045");
    assert!(String::from_utf8_lossy(&reply).contains("LAKECACHE_MYSQL_PASSWORD"));
}
