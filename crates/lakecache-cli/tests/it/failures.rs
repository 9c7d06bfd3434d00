//! What a node shows when something is wrong, and what it counts.

use std::collections::BTreeMap;
use std::net::TcpListener;

use lakecache_testkit::Fault;
use serde_json::{Value, json};

use crate::node::{Node, Site, eventually, exchange, fails, succeeds};

fn origin_report(node: &Node) -> Value {
    node.get("/api/traffic").json()["origin"].clone()
}

fn before(site: &Site, origin_url: &str) -> Node {
    let mut command = site.program();
    command.args([
        "serve",
        "--origin",
        origin_url,
        "--listen",
        "127.0.0.1:0",
        "--admin-listen",
        "127.0.0.1:0",
    ]);
    let mut node =
        Node::start(command.args(["--set", "block_cache_enable=false", "--set", "enable_origin_probe=true"]));
    node.logged("tried the origin");
    node
}

#[test]
fn a_node_says_at_its_start_that_it_cannot_use_the_origin() {
    let site = Site::new();
    let mut healthy = before(&site, &site.origin.url());
    let tried = healthy.logged("using the origin");
    assert_eq!(tried["url"], site.origin.url());
    assert!(tried["credentials"].as_str().unwrap().contains("AWS_ACCESS_KEY_ID"));
    assert_eq!(origin_report(&healthy)["state"], "healthy");

    // A second node with other keys stands for an origin that checks signatures.
    let keys = [("LAKECACHE_ACCESS_KEY_ID", "origin-key"), ("LAKECACHE_SECRET_ACCESS_KEY", "another")];
    let mut strict = Node::start(site.serve("").envs(keys));
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (url, state, cause) in [
        (format!("http://{closed}"), "unreachable", "refused"),
        (format!("http://{}", strict.endpoint), "credentials_refused", "SignatureDoesNotMatch"),
        (format!("https://{}", strict.endpoint), "unreachable", "did you mean http://"),
    ] {
        let mut node = before(&site, &url);
        assert!(
            node.logged("cannot use the origin")["error"].as_str().unwrap().contains(cause),
            "{:?}",
            node.log
        );
        let report = origin_report(&node);
        assert!(report["state"] == state && report["advice"].is_string(), "{report}");
        assert!(node.get("/metrics").text().contains("lakecache_origin_healthy 0"));
    }
    strict.logged("a client tried https://");
    fails(site.program().args(["stats", "--admin", &format!("https://{}", strict.admin)]), &["use http://"]);
}

#[test]
fn an_outage_and_its_end_show() {
    let site = Site::new();
    site.origin.put("lake/a", "data");
    let mut node = before(&site, &site.origin.url());
    site.origin.inject(Fault::Status(500).times(1));
    node.read("a");
    assert_eq!(origin_report(&node)["state"], "healthy");
    site.origin.inject(Fault::Status(500));
    assert_eq!(exchange(&node.endpoint, "GET /lake/b", &[], "").status, 500);
    assert_eq!(origin_report(&node)["state"], "failing");
    site.origin.heal();
    assert_eq!(exchange(&node.endpoint, "GET /lake/b", &[], "").status, 404);
    node.logged("the origin works again");
    assert!(origin_report(&node)["last_error"].as_str().unwrap().contains("500"));
}

#[test]
fn requests_are_counted_by_call_and_status_as_the_client_and_the_origin_saw_them() {
    let site = Site::new();
    let node = before(&site, &site.origin.url());
    let mut sent = BTreeMap::new();
    for (call, line, header) in [
        ("PutObject", "PUT /lake/a", "Accept: */*"),
        ("GetObject", "GET /lake/a", "Accept: */*"),
        ("GetObject", "GET /lake/a", "X-Strange: 1"),
        ("GetObject", "GET /lake/a", "Host: site.test"),
        ("HeadObject", "HEAD /lake/none", "Accept: */*"),
        ("ListObjects", "GET /lake?list-type=2", "Accept: */*"),
        ("ListBuckets", "GET /", "Accept: */*"),
        ("DeleteObject", "DELETE /lake/a", "Accept: */*"),
    ] {
        let status = exchange(&node.endpoint, line, &[header], "").status;
        *sent.entry((call, status)).or_insert(0) += 1;
    }
    eventually(|| node.get("/api/traffic").json()["endpoint"]["open_connections"] == 0);
    let traffic = node.get("/api/traffic").json();
    let row = |((call, status), count)| json!({"call": call, "status": status, "count": count});
    assert_eq!(traffic["endpoint"]["requests"], sent.into_iter().map(row).collect::<Value>());
    assert_eq!(traffic["endpoint"]["unauthenticated_requests"], 1);
    assert_eq!(traffic["endpoint"]["bypass_causes"], json!([{"cause": "x-strange", "count": 1}]));
    let bypasses = traffic["bypasses"].as_array().unwrap();
    assert!(bypasses.iter().any(|bypass| bypass["reason"] == "requested" && bypass["count"] == 1));

    let at_origin = site.origin.requests().len() as u64;
    let rows = traffic["origin"]["requests"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), at_origin);
    assert_eq!(node.stats()["OriginRequests"], at_origin);
    assert!(
        node.get("/metrics").text().contains(r#"lakecache_requests_total{call="GetObject",status="200"} 2"#)
    );
}

#[test]
fn a_mistake_in_the_clients_file_stops_a_start_and_is_logged_later() {
    let site = Site::new();
    let file = site.home.path().join("clients");
    std::fs::write(&file, "[a]\nreed = lake\n").unwrap();
    fails(&mut site.serve("--set clients_path=clients"), &["clients_path clients, line 2"]);
    std::fs::write(&file, "[a]\naccess_key_id = k\nsecret_access_key = s\n").unwrap();
    let mut node = site.start("--set clients_path=clients");
    // A write in place empties the file first, and an empty file is valid: it has no clients.
    let draft = site.home.path().join("draft");
    std::fs::write(&draft, "\n\noops").unwrap();
    std::fs::rename(draft, file).unwrap();
    assert!(node.logged("keeping the clients")["error"].as_str().unwrap().contains("line 3"));
    let report = node.get("/api/traffic").json()["endpoint"].clone();
    assert!(report["clients"][0]["name"] == "a" && report["clients_error"].is_string(), "{report}");
}

#[test]
fn the_admin_api_can_speak_tls() {
    let site = Site::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(site.home.path().join("tls.pem"), made.cert.pem()).unwrap();
    std::fs::write(site.home.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    fails(&mut site.serve("--set admin_tls=true"), &["admin_tls needs"]);
    let node =
        site.start("--set admin_tls=true --set tls_certificate_path=tls.pem --set tls_key_path=tls.key");
    assert!(
        succeeds(site.ask(&node, "stats").env("LAKECACHE_ADMIN_CA_BUNDLE", "tls.pem"))
            .0
            .contains("Hit ratio")
    );
    fails(&mut site.ask(&node, "stats"), &["LAKECACHE_ADMIN_CA_BUNDLE"]);
    fails(site.program().args(["stats", "--admin", &node.admin.replace("https", "http")]), &["use https://"]);
}
