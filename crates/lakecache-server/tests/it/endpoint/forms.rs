use std::sync::Arc;
use std::time::SystemTime;

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

fn sign(secret: &str, time: SystemTime, policy: &str) -> String {
    calculate_signature(generate_signing_key(secret, time, "us-east-1", "s3"), policy.as_bytes())
}

fn post(node: &Node, secret: &str, expiration: &str, more: Pairs<'_>, data: &str) -> Call {
    let credential = format!("{}/19700101/us-east-1/s3/aws4_request", KEYS.0);
    let conditions =
        json!([{"bucket": "lake"}, ["starts-with", "$key", "in/"], {"x-amz-credential": credential}]);
    let policy =
        BASE64_STANDARD.encode(json!({"expiration": expiration, "conditions": conditions}).to_string());
    let signature = sign(secret, SystemTime::UNIX_EPOCH, &policy);
    let fields = [
        ("key", "in/${filename}"),
        ("Policy", &policy),
        ("X-Amz-Credential", &credential),
        ("X-Amz-Signature", &signature),
    ];
    let field = |(name, value): &(&str, &str)| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let fields: String = fields.iter().chain(more).map(field).collect();
    let file = "Content-Disposition: form-data; name=\"file\"; filename=\"C:\\x\\a\"";
    let body = format!("{fields}--b\r\n{file}\r\n\r\n{data}\r\n--b--\r\n");
    node.call("POST", "/lake").with("content-type", "multipart/form-data; boundary=b").body(body)
}

fn field<'a>(form: &'a str, name: &str) -> &'a str {
    let rest = form.split_once(&format!("; name=\"{name}\"")).unwrap().1;
    rest.split_once("\r\n\r\n").unwrap().1.split_once("\r\n--b").unwrap().0
}

#[tokio::test]
async fn a_form_goes_on_with_its_policy_under_the_nodes_signature() {
    let forms = Arc::new(Mutex::new(Vec::new()));
    let received = forms.clone();
    let url = scripted::origin(move |exchange| {
        if exchange.head.starts_with("POST") {
            received.lock().push(exchange.head.clone() + std::str::from_utf8(&exchange.body).unwrap());
        }
        let count = received.lock().len().to_string();
        async move { exchange.answer(200, &format!("etag: \"{count}\"\r\n"), &count).await }
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    let future = "2100-01-01T00:00:00Z";
    let past = "2001-01-01T00:00:00.000Z";
    for (call, outcome) in [
        (post(&node, "wrong", future, &[], ""), (403, "SignatureDoesNotMatch")),
        (post(&node, KEYS.1, past, &[], ""), (403, "AccessDenied")),
        (post(&node, KEYS.1, "never", &[], ""), (400, "InvalidPolicyDocument")),
        (post(&node, KEYS.1, future, &[("Key", "other")], ""), (400, "MalformedPOSTRequest")),
        (post(&node, KEYS.1, future, &[("a", &"a".repeat(64 * KIB))], ""), (400, "MalformedPOSTRequest")),
        (
            node.call("POST", "/lake")
                .with("content-type", "multipart/form-data; boundary=b ;x=y")
                .body("--b \r\n"),
            (400, "MalformedPOSTRequest"),
        ),
        (post(&node, KEYS.1, future, &[], "").body("--b--\r\n"), (400, "MalformedPOSTRequest")),
    ] {
        assert_eq!(call.send().await.outcome(), outcome);
    }
    for (count, size) in [5, 9 * MIB].into_iter().enumerate() {
        assert_eq!(node.call("GET", "/lake/in/a").signed(KEYS).send().await.text(), count.to_string());
        let data = "d".repeat(size);
        assert_eq!(
            post(&node, KEYS.1, future, &[], &data).with("x-amz-acl", "public-read").send().await.status,
            200
        );
        let form = forms.lock()[count].clone();
        assert!(field(&form, "file") == data && field(&form, "key") == "in/a");
        assert!(["authorization", "x-amz-acl", KEYS.0].iter().all(|text| !form.contains(text)));
        let time =
            chrono::NaiveDateTime::parse_from_str(field(&form, "x-amz-date"), "%Y%m%dT%H%M%SZ").unwrap();
        assert_eq!(
            field(&form, "x-amz-signature"),
            sign("origin-secret", time.and_utc().into(), field(&form, "policy"))
        );
        let policy: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(field(&form, "policy")).unwrap()).unwrap();
        let ours = ["x-amz-algorithm", "x-amz-credential", "x-amz-date"]
            .map(|name| json!({name: field(&form, name)}));
        assert_eq!(
            policy["conditions"],
            json!([{"bucket": "lake"}, ["starts-with", "$key", "in/"], {"key": "in/a"}, ours[0], ours[1], ours[2]])
        );
    }
}
