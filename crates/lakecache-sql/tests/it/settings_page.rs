//! The reference page of the settings.

#[test]
fn the_page_is_current() {
    assert!(lakecache::Settings::default().describe("warehouse").is_ok());
    lakecache_testkit::check_settings_page();
}
