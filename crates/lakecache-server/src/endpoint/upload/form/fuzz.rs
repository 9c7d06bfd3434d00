//! Malformed forms and policies.

use aws_credential_types::Credentials;
use lakecache_fuzz::{Fuzzer, fuzz};

use super::*;

fn form(fields: &[(&str, &str)], file: &str) -> String {
    let part = |name, more, value| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n{value}")
    };
    let fields: String = fields.iter().map(|&(name, value)| part(name, "", value) + "\r\n").collect();
    fields + &part("file", &format!("; filename=\"{file}\""), "data")
}

/// The origin must find the fields that the node judged, and no others.
fn assert_relayed_faithfully(form: &Form) {
    let text = form.to_text();
    let (again, rest) = Form::parse(text.as_bytes(), "b").unwrap().unwrap();
    assert_eq!((&again.fields, rest), (&form.fields, &[][..]));
}

#[test]
fn any_form_is_refused_or_relayed_with_the_same_fields() {
    let sample = form(&[("Key", "in/${filename}"), ("acl", "private")], "C:\\x\\a");
    let fuzzer =
        Fuzzer::new([sample]).words("${filename} \r\n \r\n\r\n \r\n--b --b ; name= filename= file key \"");
    fuzz!(fuzzer, |body| {
        let parsed = Form::parse(body, "b").ok().flatten().filter(|(form, _)| form.key().is_ok());
        parsed.inspect(|(form, _)| assert_relayed_faithfully(form)).is_some()
    },);
}

#[test]
fn any_policy_is_refused_or_signed() {
    let sample =
        r#"{"expiration": "2100-01-01T00:00:00Z", "conditions": [{"x-amz-date": "1"}, ["eq", "$key", "a"]]}"#;
    let credentials = Credentials::new("id", "secret", Some("token".into()), None, "test");
    let fuzzer =
        Fuzzer::new([sample]).words("[ ] { } [] {} null 1e999 , \"$x-amz-signature\" +23:59").rounds(2000);
    fuzz!(fuzzer, |policy| {
        let body = form(&[("key", "a"), ("policy", &BASE64_STANDARD.encode(policy))], "a");
        let (mut form, _) = Form::parse(body.as_bytes(), "b").unwrap().unwrap();
        let signed = form.sign(&credentials, "us-east-1", SystemTime::UNIX_EPOCH).is_ok();
        assert_relayed_faithfully(&form);
        signed
    },);
}

#[test]
fn a_files_name_cannot_blow_up_the_key_or_add_a_field() {
    let long = form(&[("key", &"${filename}".repeat(2000))], &"a".repeat(20_000));
    for body in [long, form(&[("key", "${filename}")], "a\r\n--b")] {
        assert!(Form::parse(body.as_bytes(), "b").is_err());
    }
}
