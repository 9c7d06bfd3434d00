//! Malformed settings: files, sizes and other values, and globs.

use lakecache_fuzz::{Fuzzer, fuzz};

use super::*;

const WORDS: &str =
    "= # \" ' ; , { } [ ] [! \\ * ** / - . % K gb TiB e9 inf nan auto unset ~/ s3:// \n \r \t";

/// Compiling a glob takes this much, however short it is.
const GLOB_BYTES: usize = 2 << 20;

#[test]
fn any_file_is_accepted_or_refused_by_its_line() {
    let text = "# sizes\r\ndatacache_mem_size = 1.5 gb # half\ndatacache_disk_path = \"/a b\"; ~/c#d\n\
                disk_high_level=95%\nmetadata_ttl_seconds = 0.5\nexclude_paths = lake/tmp/\nread_only = 'on'\n";
    let wide: Vec<u8> =
        "\u{feff}datacache_block_size = 1M\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let fuzzer = Fuzzer::new([text.into(), wide]).words(WORDS).rounds(500).allowance(GLOB_BYTES);
    fuzz!(fuzzer, |file| {
        match Settings::default().with_file_contents("be.conf", file) {
            Ok(settings) => settings.validate().is_ok() && !settings.list().is_empty(),
            Err(error) => {
                assert!(error.to_string().starts_with("be.conf, line "), "{error}");
                false
            }
        }
    });
}

#[test]
fn any_value_is_refused_by_name_or_shown_as_text_that_means_the_same() {
    let mut kinds: Vec<_> = declare::declarations().filter(|setting| setting.type_name != "globs").collect();
    kinds.sort_by_key(|setting| setting.type_name);
    kinds.dedup_by_key(|setting| (setting.type_name, setting.default));
    let samples = ["512", "1.5 gb", "2TiB", "256K", "20%", "0.25", "true", "slru", "a/b = 7; c = 9"];
    let fuzzer = Fuzzer::new(samples).words(WORDS).rounds(1000);
    fuzz!(fuzzer, |value| {
        let mut settings = Settings::default();
        let value = String::from_utf8_lossy(value);
        let mut accepted = false;
        for &&Declaration { name, type_name, .. } in &kinds {
            match settings.set(name, &value) {
                Err(error) => assert!(error.to_string().contains(name), "{error}"),
                // Free text loses a pair of quotes each time that it is read.
                Ok(()) if value.contains(['"', '\'']) => {}
                Ok(()) => {
                    let shown = settings.get(name).unwrap();
                    settings.set(name, &shown).unwrap();
                    assert_eq!(settings.get(name).unwrap(), shown, "{name}");
                    accepted |= type_name != "paths";
                }
            }
        }
        accepted
    });
}

#[test]
fn any_globs_are_refused_by_name_or_can_be_matched() {
    let samples = ["lake/*.parquet; s3://logs/", "a/{b,c}/[!x-z]?, d\\,e/**/f"];
    let fuzzer = Fuzzer::new(samples).words(WORDS).rounds(100).allowance(GLOB_BYTES);
    fuzz!(fuzzer, |text| {
        let outcome = Settings::default().with("exclude_paths", &String::from_utf8_lossy(text));
        let matched = outcome.map(|settings| settings.exclude_paths().matches("a/b/c/é.parquet"));
        matched.inspect_err(|error| assert!(error.to_string().contains("exclude_paths"), "{error}")).is_ok()
    });
}
