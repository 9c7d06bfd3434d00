use std::time::Duration;

use super::*;

fn with(name: &str, value: &str) -> Settings {
    Settings::default().with(name, value).unwrap()
}

fn file(text: impl AsRef<[u8]>) -> Result<Settings> {
    Settings::default().with_file_contents("be.conf", text.as_ref())
}

fn variables(pairs: &[(&str, &str)]) -> Result<Settings> {
    Settings::default().with_variables(pairs.iter().map(|&(name, value)| (name.into(), value.into())))
}

#[track_caller]
fn assert_refused(result: Result<impl fmt::Debug>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error} lacks one of {parts:?}");
}

#[test]
fn defaults_agree_and_every_shown_value_parses_back() {
    let defaults = Settings::default();
    defaults.validate().unwrap();
    assert_eq!(defaults.datacache_mem_size(), machine::memory_bytes() / 5);
    for row in defaults.list() {
        assert_eq!(with(row.name, &row.value).list(), defaults.list());
        assert!(row.value == row.default || row.default == "auto", "{row:?}");
    }
}

#[test]
fn sizes_take_every_documented_form() {
    for (text, bytes) in [
        ("0", 0),
        ("1000", 1000),
        ("7b", 7),
        ("10G", 10 << 30),
        ("1.5 gb", 3 << 29),
        ("2TiB", 2 << 40),
        (" '16 MB' ", 16 << 20),
        ("0.25g", 1 << 28),
        ("4Ki", 4096),
        ("12.5 %", 125),
    ] {
        let settings = with("datacache_disk_size", text);
        assert_eq!(settings.datacache_disk_size().unwrap().of(1000), bytes, "{text}");
        let shown = settings.get("datacache_disk_size").unwrap();
        assert_eq!(with("datacache_disk_size", &shown).datacache_disk_size(), settings.datacache_disk_size());
    }
}

#[test]
fn a_bad_value_is_refused_by_name_and_changes_nothing() {
    let sizes = ["lots", "-1G", "140%", "1.5", "1e3", "nan%", "", "G", "1X", "1GG", "1,5G", "99999999999T"];
    let others = [
        ("datacache_block_size", "3K"),
        ("datacache_block_size", "100K"),
        ("datacache_block_size", "32M"),
        ("Disk_High_Level", "101"),
        ("read_only", "maybe"),
        ("metadata_ttl_seconds", "-1"),
        ("metadata_ttl_seconds", "99999999999999999999"),
        ("origin_timeout_seconds", "0"),
        ("origin_max_retries", "101"),
        ("read_ahead_block_size", "0"),
        ("datacache_eviction_policy", "fifo"),
        ("exclude_paths", "lake/[a"),
        ("datacache_disk_path", "a\nb"),
    ];
    for (name, value) in sizes.map(|size| ("datacache_mem_size", size)).into_iter().chain(others) {
        let mut settings = Settings::default();
        assert_refused(settings.set(name, value), &[name, "cannot be"]);
        assert_eq!(settings.list(), Settings::default().list());
    }
}

#[test]
fn an_unknown_name_gets_a_near_spelling() {
    for (name, near) in [
        ("datacache_memsize", "datacache_mem_size"),
        ("mem_size", "datacache_mem_size"),
        ("READ-ONLY", "read_only"),
        ("metadata_ttl", "metadata_ttl_seconds"),
        ("colour", "docs/settings.md"),
        ("admin_token", "LAKECACHE_ADMIN_TOKEN"),
    ] {
        assert_refused(Settings::default().with(name, "1"), &[name, near]);
    }
}

#[test]
fn the_settings_of_crates_that_are_not_linked_are_accepted_and_have_no_effect() {
    let settings = file("TLS_key_path = /k.pem\nwarehouse = s3://w/").unwrap();
    let settings = settings.with_variables([("LAKECACHE_CLUSTER_WEIGHT".into(), "5".into())]).unwrap();
    assert_eq!(settings.get("tls_key_path").unwrap(), "/k.pem");
    assert_eq!(settings.list(), Settings::default().list());
    assert_refused(settings.changed_live("max_connections", "5"), &["max_connections", "no effect"]);
    assert_refused(file("warehuose = /w"), &["line 1", "did you mean warehouse"]);
}

#[test]
fn aliases_name_the_same_setting() {
    assert_eq!(with("DISK_LOW_LEVEL", "50%").datacache_disk_low_level(), 50);
    assert!(!with("enable_datacache_disk_auto_adjust", "False").datacache_auto_adjust_enable());
}

#[test]
fn auto_scaling_is_on_unless_a_size_is_set() {
    assert!(Settings::default().datacache_auto_adjust_enable());
    let sized = with("datacache_disk_size", "1G");
    assert!(!sized.datacache_auto_adjust_enable());
    assert!(
        sized.changed_live("datacache_auto_adjust_enable", "true").unwrap().datacache_auto_adjust_enable()
    );
    assert!(sized.changed_live("datacache_disk_size", "").unwrap().datacache_auto_adjust_enable());
}

#[test]
fn a_live_change_must_be_live_and_agree_with_the_rest() {
    let settings = Settings::default();
    assert_refused(settings.changed_live("Datacache_Block_Size", "1M"), &["Datacache_Block_Size", "restart"]);
    assert_refused(
        settings.changed_live("DISK_LOW_LEVEL", "80"),
        &["DISK_LOW_LEVEL = 80", "safe_level = 80"],
    );
    assert_refused(settings.changed_live("DISK_HIGH_LEVEL", "70"), &["DISK_HIGH_LEVEL = 70"]);
    assert_refused(settings.changed_live("max_inflight_bytes", "4K"), &["max_inflight_bytes", "256K"]);
    let changed = settings.changed_live("metadata_ttl_seconds", "0.5").unwrap();
    assert_eq!(changed.metadata_ttl_seconds(), Some(Duration::from_millis(500)));
}

#[test]
fn directories_are_split_and_may_not_repeat() {
    assert_eq!(
        with("datacache_disk_path", "/a b; /c;").datacache_disk_path(),
        ["/a b", "/c"].map(PathBuf::from)
    );
    assert_refused(with("datacache_disk_path", "/a;/b;/a/").validate(), &["datacache_disk_path", "twice"]);
}

#[test]
fn globs_match_across_folders() {
    let settings = with("exclude_paths", r"lake/*.{tmp,log}, s3://raw/in/; x/a\,b");
    for path in ["lake/a/b.tmp", "lake/\n.log", "raw/in/a/b", "x/a,b"] {
        assert!(settings.exclude_paths().matches(path), "{path}");
    }
    for path in ["lake/a.parquet", "Lake/a.tmp", "raw/inner", "x/a"] {
        assert!(!settings.exclude_paths().matches(path), "{path}");
    }
    assert!(settings.immutable_paths().is_empty());
}

#[test]
fn prefix_rules_add_up_over_lines_and_may_not_overlap() {
    let lines = "prefix_quotas = lake/t/day=1/ = 1 gb, 'S3://raw' = 5%\nPREFIX_QUOTAS = \"lake/u=2G\" # c\n";
    let settings = file(lines).unwrap();
    assert_eq!(settings.get("prefix_quotas").unwrap(), "lake/t/day=1/ = 1G; lake/u = 2G; raw/ = 5%");
    let position =
        |bucket: &str, key: &str| settings.prefix_quotas().position(bucket.as_bytes(), key.as_bytes());
    assert_eq!(
        [position("lake", "t/day=1/f"), position("lake", "up"), position("raw", "")],
        [0, 1, 2].map(Some)
    );
    assert_eq!([position("lake", "t/day=2/f"), position("lake", "a"), position("raw2", "u")], [None; 3]);

    assert_refused(
        file(format!("{lines}prefix_quotas = lake/t/ = 1G")),
        &["line 3", "lake/t/day=1/", "overlaps"],
    );
    for rules in
        ["lake/t/", "lake/*.csv = 1G", "/t = 1G", "gs://b/t = 1G", "lake/t/day=1/", "a = 1G; a/ = 2G"]
    {
        assert_refused(settings.changed_live("prefix_quotas", rules), &["prefix_quotas"]);
    }
    let expiry = with("prefix_expiry", "a = 7 Days; b = 90; c = 1h 30M");
    assert_eq!(expiry.get("prefix_expiry").unwrap(), "a/ = 7d; b/ = 90s; c/ = 90min");
    assert_refused(Settings::default().with("prefix_expiry", "a = 0"), &["at least a second"]);
}

#[test]
fn the_file_reads_the_same_in_every_form() {
    let plain = "datacache_mem_size = 2G\nread_only = true\ndatacache_disk_path = /d#1;/it's\n";
    let expected = file(plain).unwrap();
    assert_eq!(expected.get("datacache_disk_path").unwrap(), "/d#1;/it's");
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let forms: [Vec<u8>; 9] = [
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        format!("\u{feff}{}", plain.trim_end()).into(),
        plain.replace('\n', " # it's = so\n\n\t\n# x = 1\n").into(),
        "DATACACHE_MEM_SIZE=2gb#two\n\tRead_Only\t=\t'TRUE'#c\n\"datacache_disk_path\" = \"/d#1;/it's\" # c"
            .into(),
        format!("read_only = false\n{plain}").into(),
        [b"# caf\xe9\n", plain.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for form in forms {
        assert_eq!(file(&form).unwrap().list(), expected.list(), "{}", String::from_utf8_lossy(&form));
    }
    assert_eq!(file("warehouse = 'a # b'").unwrap().get("warehouse").unwrap(), "a # b");
}

#[test]
fn a_refusal_from_the_file_gives_the_line() {
    assert_refused(file("# c\r\n\r\nRead_only = 2"), &["be.conf, line 3", "Read_only"]);
    assert_refused(file("\nread_onyl = true"), &["line 2", "read_onyl", "did you mean read_only"]);
    assert_refused(file("read_only: true # a = b"), &["line 1", "read_only", "name = value"]);
    assert_refused(file("warehouse = \"/a"), &["line 1", "warehouse", "quote"]);
    assert_refused(file(b"warehouse = /caf\xe9"), &["line 1", "warehouse", "UTF-8"]);
    assert_refused(file("\ndisk_low_level = 85").unwrap().validate(), &["disk_low_level (be.conf, line 2)"]);
    assert_refused(Settings::default().with_file("/no/such.conf"), &["/no/such.conf"]);
    file("disk_safe_level = 95\ndisk_high_level = 98").unwrap().validate().unwrap();
}

#[test]
fn variables_set_settings_and_leave_secrets_alone() {
    let settings = variables(&[
        ("LAKECACHE_DISK_LOW_LEVEL", "10"),
        ("LAKECACHE_ADMIN_TOKEN", "secret"),
        ("LAKECACHE_SECRET_ACCESS_KEY_FILE", "/run/key"),
        ("LAKECACHE_BIN_DIR", "bin"),
        ("LAKECACHE_SERVICE_HOST", "10.0.0.1"),
        ("LAKECACHE_ADMIN_PORT_9401_TCP", "tcp://10.0.0.1:9401"),
        ("READ_ONLY", "true"),
    ]);
    assert_eq!(format!("{:?}", settings.unwrap()), r#"{"datacache_disk_low_level": "10"}"#);
    assert_refused(variables(&[("LAKECACHE_READ_ONLY", "2")]), &["LAKECACHE_READ_ONLY"]);
    let misspelled = variables(&[("LAKECACHE_ADMIN_TOKN", "hunter2")]).unwrap_err().to_string();
    assert!(misspelled.contains("LAKECACHE_ADMIN_TOKN") && !misspelled.contains("hunter2"), "{misspelled}");
    for row in Settings::default().list() {
        let variable = format!("LAKECACHE_{}", row.name.to_uppercase());
        assert!(variables(&[(&variable, row.default)]).unwrap().is_given(row.name), "{variable}");
    }
}
