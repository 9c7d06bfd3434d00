//! How the program reaches its origin: the AWS configuration, and TLS.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

use lakecache_testkit::Fault;
use serde_json::json;

use crate::node::{Node, Site, eventually, exchange, fails, succeeds};

/// `serve`, asking the origin on every read, and with no keys in its environment.
fn keyless(site: &Site) -> Command {
    site.origin.put("lake/a", "data");
    let mut command = site.serve("--set metadata_ttl_seconds=0 --set block_cache_enable=false");
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command
}

/// The credential and the session token with which the node reads.
fn signature(site: &Site, node: &Node) -> (String, String) {
    assert_eq!(node.read("a"), b"data");
    let request = site.origin.requests().into_iter().rfind(|request| request.path == "lake/a").unwrap();
    let credential = request.header("authorization").and_then(|text| text.split(['=', ',']).nth(1));
    (credential.unwrap_or_default().into(), request.header("x-amz-security-token").unwrap_or_default().into())
}

#[test]
fn a_profiles_process_gives_the_keys_and_is_asked_again_when_the_origin_rejects_them() {
    let site = Site::new();
    let [config, keys] = ["config", "keys.json"].map(|name| site.home.path().join(name));
    let issue = |id| {
        let document =
            json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "secret", "SessionToken": id});
        std::fs::write(&keys, document.to_string()).unwrap();
    };
    let profile =
        format!("[profile lake]\nregion = ap-south-1\ncredential_process = /bin/cat {}\n", keys.display());
    std::fs::write(&config, profile).unwrap();
    issue("first");
    let node = Node::start(
        keyless(&site).env_remove("AWS_REGION").env("AWS_CONFIG_FILE", config).env("AWS_PROFILE", "lake"),
    );
    let (credential, token) = signature(&site, &node);
    assert!(
        credential.starts_with("first/") && credential.contains("/ap-south-1/") && token == "first",
        "{credential}"
    );
    issue("second");
    eventually(|| {
        site.origin.inject(Fault::Status(400).on("HEAD").times(1));
        signature(&site, &node).1 == "second"
    });
}

#[test]
fn a_session_from_aws_login_gives_the_keys() {
    let site = Site::new();
    let config = site.home.path().join("config");
    std::fs::write(&config, "[default]\nlogin_session = arn:aws:iam::111122223333:user/analyst\n").unwrap();
    let keys = json!({
        "accessKeyId": "login", "secretAccessKey": "secret", "sessionToken": "token",
        "accountId": "111122223333", "expiresAt": "2100-01-01T00:00:00Z",
    });
    let session =
        json!({"accessToken": keys, "refreshToken": "unused", "clientId": "unused", "dpopKey": "unused"});
    // The file is named by the SHA-256 of the profile's `login_session`.
    let name = "94546e7cb708daeb421be2244d43f6c2e6f567efcdfc1244f7e7f8f05ff602cd.json";
    std::fs::write(site.home.path().join(name), session.to_string()).unwrap();
    let node = Node::start(
        keyless(&site).env("AWS_CONFIG_FILE", config).env("AWS_LOGIN_CACHE_DIRECTORY", site.home.path()),
    );
    let (credential, token) = signature(&site, &node);
    assert!(credential.starts_with("login/") && token == "token", "{credential}");
}

#[test]
fn a_containers_keys_are_renewed_as_they_expire() {
    let site = Site::new();
    let issue = |id, expiration| {
        let document =
            json!({"AccessKeyId": id, "SecretAccessKey": "secret", "Token": id, "Expiration": expiration});
        site.origin.put("agent/role", document.to_string());
    };
    issue("first", humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string());
    let agent = format!("{}/agent/role", site.origin.url());
    let node = Node::start(keyless(&site).env("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent));
    assert_eq!(signature(&site, &node).1, "first");
    issue("second", "2100-01-01T00:00:00Z".into());
    eventually(|| signature(&site, &node).1 == "second");
    site.origin.take_requests();
    assert!(signature(&site, &node).0.starts_with("second/"));
    assert_eq!(site.origin.requests().len(), 1, "lasting keys are kept");
}

#[test]
fn requests_go_unsigned_without_keys_or_on_demand() {
    let site = Site::new();
    let mut node = Node::start(&mut keyless(&site));
    assert_eq!(signature(&site, &node).0, "");
    node.logged("no AWS credentials");
    assert_eq!(signature(&site, &Node::start(site.serve("").env("AWS_SKIP_SIGNATURE", "true"))).0, "");
}

/// An HTTP proxy, and the head of each CONNECT that it gets.
fn start_proxy() -> (SocketAddr, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, heads) = mpsc::channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let lines =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n");
            let server = TcpStream::connect(head.split(' ').nth(1).unwrap()).unwrap();
            let _ = sender.send(head);
            (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, heads)
}

#[test]
fn a_rewritten_credentials_file_is_used_for_the_next_request() {
    let site = Site::new();
    let file = site.home.path().join(".aws/credentials");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let write = |id| {
        std::fs::write(&file, format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = s\n"))
    };
    write("first").unwrap();
    let mut node = Node::start(&mut keyless(&site));
    assert_eq!(node.logged("using the origin")["credentials"], "the AWS profile");
    assert!(signature(&site, &node).0.starts_with("first/"));
    write("second").unwrap();
    assert!(signature(&site, &node).0.starts_with("second/"));
}

/// The origin here is a second node, which has a certificate and checks the first one's signatures.
#[test]
fn an_https_origin_is_used_only_if_its_certificate_is_trusted() {
    let site = Site::new();
    site.origin.put("lake/a", "data");
    for name in ["origin", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        std::fs::write(site.home.path().join(format!("{name}.pem")), made.cert.pem()).unwrap();
        std::fs::write(site.home.path().join(format!("{name}.key")), made.signing_key.serialize_pem())
            .unwrap();
    }
    let mut origin = site.serve("--set tls_certificate_path=origin.pem --set tls_key_path=origin.key");
    fails(origin.env("LAKECACHE_ACCESS_KEY_ID", "origin-key"), &["LAKECACHE_SECRET_ACCESS_KEY"]);
    let origin = Node::start(origin.env("LAKECACHE_SECRET_ACCESS_KEY", "origin-secret"));
    let trusting = |bundle| {
        let mut command = site.program();
        command.args(
            "serve --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --set block_cache_enable=false".split(' '),
        );
        command.env("AWS_ENDPOINT_URL_S3", &origin.endpoint).env("AWS_CA_BUNDLE", bundle);
        command
    };
    assert_eq!(Node::start(&mut trusting("origin.pem")).read("a"), b"data");
    fails(&mut trusting("missing.pem"), &["AWS_CA_BUNDLE", "missing.pem"]);

    let (proxy, tunnels) = start_proxy();
    let url = format!("http://user:pass@{proxy}");
    assert_eq!(
        Node::start(trusting("origin.pem").env("HTTPS_PROXY", &url).env("NO_PROXY", "127.0.0.1")).read("a"),
        b"data"
    );
    assert!(tunnels.try_recv().is_err());
    assert_eq!(Node::start(trusting("origin.pem").env("https_proxy", &url)).read("a"), b"data");
    let connect = tunnels.recv().unwrap();
    assert!(connect.starts_with("CONNECT 127.0.0.1:") && connect.contains("Basic dXNlcjpwYXNz"), "{connect}");
    fails(trusting("origin.pem").env("HTTPS_PROXY", "socks5://127.0.0.1:1"), &["HTTPS_PROXY"]);

    let wary = Node::start(&mut trusting("other.pem"));
    fails(&mut site.ask(&wary, "warm s3://lake/"), &["certificate"]);
}

#[test]
fn an_origin_with_a_bucket_in_its_url_is_refused() {
    let site = Site::new();
    let url = format!("{}/lake", site.origin.url());
    let listen = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    fails(site.program().args(["serve", "--origin", &url]).args(listen), &["no path", "origin_base_path"]);
}

#[test]
fn a_clients_profile_signs_its_requests_and_must_be_able_to_decrypt_what_is_cached() {
    let site = Site::new();
    site.origin.put_with_headers("lake/a", "data", &[("x-amz-server-side-encryption", "aws:kms")]);
    let write = |name, text: &str| std::fs::write(site.home.path().join(name), text).unwrap();
    write("credentials", "[own]\naws_access_key_id = own-key\naws_secret_access_key = s");
    write(
        "clients",
        "[a]\naccess_key_id = origin-key\nsecret_access_key = origin-secret\nread = *\nprofile = own",
    );
    let shared = Node::start(
        site.serve("--set clients_path=clients").env("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
    );
    succeeds(&mut site.ask(&shared, "warm s3://lake/"));
    site.origin.take_requests();

    // A second node, which caches nothing, is the client that signs.
    let mut client = site.program();
    client.args(
        "serve --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --set datacache_enable=false".split(' '),
    );
    let client = Node::start(client.env("AWS_ENDPOINT_URL", format!("http://{}", shared.endpoint)));
    assert_eq!(client.read("a"), b"data");
    let requests = site.origin.take_requests();
    assert!(requests.iter().all(|request| request.header("authorization").unwrap().contains("=own-key/")));
    assert!(
        requests
            .iter()
            .all(|request| request.method == "HEAD" || request.header("range") == Some("bytes=0-0"))
    );
    site.origin.inject(Fault::Status(403).on("GET"));
    eventually(|| exchange(&client.endpoint, "GET /lake/a", &[], "").status == 403);
}
