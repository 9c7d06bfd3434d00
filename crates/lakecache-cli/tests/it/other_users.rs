//! A listener without its secret serves only the node's own user and root.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::node::{Node, Site};

const NOBODY: u32 = 65534;

/// The reply to a request that the user `nobody` sends.
fn as_nobody(address: &str, line: &str, header: &str) -> String {
    let script = r#"exec 3<>"/dev/tcp/${1/:/\/}"; printf '%s HTTP/1.0\r\n%s\r\n\r\n' "$2" "$3" >&3; cat <&3"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, "bash", address, line, header]).current_dir("/").uid(NOBODY);
    String::from_utf8(bash.output().unwrap().stdout).unwrap()
}

#[test]
fn another_user_needs_the_secret() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: acting as another user needs root");
    }
    let site = Site::new();
    site.origin.put("lake/a", "data");
    let node = site.start("");
    node.read("a");
    for (address, line, way_in) in [
        (&node.endpoint, "GET /lake/a", "LAKECACHE_ACCESS_KEY_ID"),
        (&node.endpoint, "DELETE /lake/a", "LAKECACHE_ACCESS_KEY_ID"),
        (&node.admin, "GET /api/stats", "LAKECACHE_ADMIN_TOKEN"),
    ] {
        let reply = as_nobody(address, line, "Accept: */*");
        assert!(reply.contains(" 403 ") && reply.contains("user 65534") && reply.contains(way_in), "{reply}");
    }
    assert!(site.origin.object("lake/a").is_some());
    assert!(as_nobody(&node.admin, "GET /readyz", "Accept: */*").contains(" 200 "));

    let node = Node::start(site.serve("").env("LAKECACHE_ADMIN_TOKEN", "token"));
    assert!(as_nobody(&node.admin, "GET /api/stats", "Authorization: Bearer token").contains(" 200 "));
}
