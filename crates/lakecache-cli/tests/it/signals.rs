//! SIGHUP, and the delay after SIGTERM.

use rustix::process::Signal;

use crate::node::{Site, eventually};

#[test]
fn sighup_applies_what_changed_in_the_settings_file() {
    let site = Site::new();
    let write = |text: &str| std::fs::write(site.home.path().join("node.conf"), text).unwrap();
    write("read_only = true\nmax_connections = 10");
    let mut node = site.start("--config node.conf");
    node.request("PUT /api/config/max_connections", &[], "20");

    write("max_connections = many");
    node.signal(Signal::HUP);
    assert!(node.logged("keeping the settings")["error"].as_str().unwrap().contains("line 1"));
    assert_eq!(node.setting("read_only"), "true");

    write("max_connections = 10\ndatacache_block_size = 1M\ndisk_safe_level = 95\ndisk_high_level = 97");
    node.signal(Signal::HUP);
    node.logged("read the settings again");
    assert!(
        node.logged("cannot change a setting")["error"].as_str().unwrap().contains("datacache_block_size")
    );
    let names = ["read_only", "max_connections", "disk_safe_level", "datacache_block_size"];
    assert_eq!(names.map(|name| node.setting(name)), ["false", "20", "95", "256K"]);
}

#[test]
fn after_sigterm_a_node_is_not_ready_but_still_serves() {
    let site = Site::new();
    site.origin.put("lake/a", "data");
    let mut node = site.start("--set shutdown_delay_seconds=3600");
    node.signal(Signal::TERM);
    eventually(|| node.get("/readyz").status == 503);
    assert_eq!(node.read("a"), b"data");
    assert!(!node.stop(Signal::TERM).success(), "a second signal ends it at once");
    assert!(site.start("--set shutdown_delay_seconds=3600").stop(Signal::INT).success());
}
