//! Who asks whom, among caches in one process where the test sets which node owns what.

use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use lakecache::internal::peers::{
    Command, Member, NodeId, Outcome, PeerBytes, PeerObject, PeerRead, PeerReply, Peers,
};
use tokio::time::sleep;

use super::origin::Fault;
use super::*;

/// A node's view of one other node.
struct Neighbour {
    cache: Cache,
    /// Otherwise it was the owner before this node.
    is_owner: bool,
}

#[async_trait]
impl Peers for Neighbour {
    fn owner(&self, _: &str, _: &str, _: u64) -> Option<NodeId> {
        self.is_owner.then_some(1)
    }

    fn earlier_owners(&self, _: &str, _: &str, _: u64, _: &Settings) -> Vec<NodeId> {
        Vec::from_iter((!self.is_owner).then_some(1))
    }

    async fn read(&self, _: NodeId, read: PeerRead, patience: Duration) -> Option<PeerReply> {
        tokio::time::timeout(patience, self.cache.peer_server().read(read))
            .await
            .expect("the peer is silent")
            .ok()
    }

    async fn send_command(&self, _: NodeId, _: Command, _: Duration) -> Option<Outcome> {
        None
    }

    async fn broadcast(&self, _: Command, _: Duration) -> Vec<Option<Outcome>> {
        Vec::new()
    }

    async fn stop_owning(&self) {}

    fn members(&self) -> Vec<Member> {
        Vec::new()
    }
}

impl Rig {
    fn knows(&self, other: &Self, is_owner: bool) {
        self.cache.set_peers(Some(Arc::new(Neighbour { cache: other.cache.clone(), is_owner })));
    }
}

/// Two nodes in front of one origin.
fn pair(settings: &[(&str, &str)]) -> [Rig; 2] {
    let origin = Arc::<MockOrigin>::default();
    [(); 2].map(|()| Rig::over(origin.clone(), settings))
}

#[tokio::test(start_paused = true)]
async fn nodes_that_each_take_the_other_for_the_owner_do_not_loop() {
    let [a, b] = pair(&[]);
    a.knows(&b, true);
    b.knows(&a, true);
    let data = a.origin.put("a", MIB);
    assert!(a.read("a", 0..BLOCK).await == part(&data, 0..BLOCK));
    assert_eq!(a.requests().await, [blocks(0..1)]);
    assert_eq!([&a, &b].map(|node| node.counter(Counter::PeerServedBytes)), [0, BLOCK]);
}

#[tokio::test(start_paused = true)]
async fn earlier_owners_are_asked_unless_tracing_them_is_off() {
    for (traces, from_peer) in [("true", BLOCK), ("false", 0)] {
        let [earlier, owner] = pair(&[("enable_trace_historical_node", traces)]);
        let data = earlier.origin.put("a", BLOCK);
        earlier.whole("a").await;
        earlier.origin.take_sent();
        owner.knows(&earlier, false);
        assert!(owner.read("a", 0..BLOCK).await == data);
        assert_eq!(earlier.counter(Counter::PeerServedBytes), from_peer);
        assert_eq!(owner.origin.take_sent(), BLOCK - from_peer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suffix_goes_to_the_owner_only_once_the_size_is_known() {
    let [asker, owner] = pair(&[LONG_TTL]);
    asker.knows(&owner, true);
    let data = asker.origin.put("a", 4 * MIB);
    assert!(asker.get("a", Some(ByteRange::Suffix(8))).await.unwrap() == part(&data, 4 * MIB - 8..4 * MIB));
    assert_eq!(owner.counter(Counter::PeerServedBytes), 0);
    assert!(asker.get("a", Some(ByteRange::Suffix(MIB))).await.unwrap() == part(&data, 3 * MIB..4 * MIB));
    assert!(owner.counter(Counter::PeerServedBytes) >= 2 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn an_owner_without_the_store_answers_from_its_cache_only() {
    let Rig { origin, cache, .. } = Rig::new(&[]);
    let data = origin.put("a", MIB);
    let elsewhere = cache.store("other", Arc::new(MockOrigin::clone(&origin)));
    let first_block = Get { range: Some((0..BLOCK).into()), ..Get::default() };
    elsewhere.get("a", first_block).await.unwrap().body.bytes().await.unwrap();
    cache.flush().await;
    drop(elsewhere);
    origin.take_log();

    let object = PeerObject { store: "other".into(), key: "a".into(), version_id: None };
    let read = |range| PeerRead {
        object: object.clone(),
        version: Some(origin.info("a")),
        range,
        ..PeerRead::default()
    };
    let Ok(PeerReply::Bytes(PeerBytes { reply, .. })) = cache.peer_server().read(read(0..MIB)).await else {
        panic!("no bytes")
    };
    assert!(reply.body.try_collect::<Vec<_>>().await.unwrap().concat() == part(&data, 0..BLOCK));
    assert!(matches!(
        cache.peer_server().read(read(BLOCK..MIB)).await,
        Ok(PeerReply::Missing { until: MIB })
    ));
    assert_eq!(origin.take_log(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_with_no_room_sends_what_it_holds_and_lets_the_asker_fetch_the_rest() {
    let [asker, owner] = pair(&[("max_inflight_bytes", "256K")]);
    asker.knows(&owner, true);
    let [held, missing] = ["held", "missing"].map(|key| owner.origin.put(key, BLOCK));
    owner.origin.put("slow", BLOCK);
    owner.whole("held").await;
    owner.origin.inject([Fault::Hang]);
    let busy = owner.clone();
    tokio::spawn(async move { busy.read("slow", 0..BLOCK).await });
    sleep(Duration::from_millis(1)).await;
    owner.origin.take_sent();

    assert!(asker.read("held", 0..BLOCK).await == held);
    assert_eq!(owner.origin.take_sent(), 0);
    assert!(asker.read("missing", 0..BLOCK).await == missing);
    assert_eq!([owner.origin.take_sent(), owner.counter(Counter::PeerServedBytes)], [BLOCK; 2]);
}
