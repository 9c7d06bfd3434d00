//! A connection to the origin that may be broken is not used again.

use lakecache_testkit::{Fault, Gate};

use super::*;

/// Leaves several idle connections in the node's pool, and returns the last one's number.
async fn fill_pool(origin: &TestOrigin, node: &Node) -> u64 {
    let gate = Gate::new();
    origin.inject(Fault::Hold(gate.clone()).times(4));
    let calls = futures::future::join_all((0..4).map(|_| node.call("HEAD", "/lake").send()));
    tokio::join!(calls, async {
        gate.reached(4).await;
        gate.open();
    });
    origin.take_requests().iter().map(|request| request.connection).max().unwrap()
}

#[tokio::test]
async fn a_failed_read_is_retried_on_a_new_connection_and_the_old_one_is_dropped() {
    for (status, target) in [(499, "/lake/a"), (500, "/lake/a"), (499, "/lake?list-type=2"), (502, "/lake")] {
        let (origin, node) = start(&[]).await;
        origin.put("lake/a", "data");
        let last_pooled = fill_pool(&origin, &node).await;
        origin.inject(Fault::Status(status).times(1));
        assert_eq!(node.get(target).await.status, 200, "{status} {target}");
        let requests = origin.take_requests();
        assert!(requests[0].connection <= last_pooled && requests[1].connection > last_pooled);
        fill_pool(&origin, &node).await;
        node.get("/lake").await;
        assert_ne!(origin.requests()[0].connection, requests[0].connection);
    }
}

#[tokio::test]
async fn a_failed_write_is_not_repeated_and_its_connection_is_dropped() {
    for (status, reply) in [(412, 412), (499, 503), (500, 500)] {
        let (origin, node) = start(&[]).await;
        origin.inject(Fault::Status(status).on("PUT"));
        assert_eq!(node.call("PUT", "/lake/a").body("data").send().await.status, reply);
        assert_eq!(node.get("/lake").await.status, 200);
        let requests = origin.requests();
        assert!(requests.len() == 2 && requests[0].connection != requests[1].connection, "{status}");
    }
}

#[tokio::test]
async fn a_client_is_told_that_it_was_the_nodes_credentials_that_were_refused() {
    let refusal =
        "<Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>token</CanonicalRequest></Error>";
    let url = scripted::origin(async move |exchange| exchange.answer(403, "", refusal).await);
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    for (method, target, size) in [("GET", "/lake/a", 0), ("GET", "/lake", 0), ("PUT", "/lake/a", MIB)] {
        let reply = node.call(method, target).body(vec![0; size]).send().await;
        assert_eq!(reply.outcome(), (403, "AccessDenied"));
        assert!(reply.text().contains("the origin refused the node") && !reply.text().contains("token"));
    }
}
