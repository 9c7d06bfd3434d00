//! Hostile handshakes and frames.

use futures::executor::block_on;
use lakecache_fuzz::Fuzzer;
use tokio::io::duplex;

use super::*;

/// The room that a frame gets before any of it has come, and the buffers of both ends.
const ALLOWANCE: usize = FIRST_READ_BYTES + (128 << 10);

#[test]
fn a_handshake_succeeds_only_with_our_protocol_and_frames_arrive_as_sent() {
    let credentials = Credentials::new("secret", 4096, None);
    let hello = [&MAGIC[..], &[PROTOCOL, 12], &[7; 32]].concat();
    let frame = |payload: &[u8]| [&(payload.len() as u32).to_le_bytes(), payload, &[0; MAC_BYTES]].concat();
    let sample = [hello.clone(), frame(b""), frame(b"a request"), frame(b""), frame(&[1; 100])].concat();
    Fuzzer::new([sample]).allowance(ALLOWANCE).run(|input| {
        let (near, mut far) = duplex(64 << 10);
        // It knows the secret, and gives each frame that its length leads to the MAC that fits.
        let caller = async {
            let (mut theirs, mut input, mut sent) = ([0; HELLO_BYTES], input.to_vec(), Vec::new());
            far.read_exact(&mut theirs).await.unwrap();
            let (ours, mut rest) = input.split_at_mut_checked(HELLO_BYTES).unwrap_or_default();
            let key = blake3::keyed_hash(&credentials.key, &[&[1], &*ours, &theirs].concat());
            let mut direction = Direction { key: key.into(), frames: 0 };
            while let Some(length) = rest.split_off_mut(..4).map(|length| (&*length).get_u32_le() as usize)
                && let Some(frame) = rest.split_off_mut(..length + MAC_BYTES)
            {
                let (payload, mac) = frame.split_at_mut(length);
                mac.copy_from_slice(direction.next_mac(payload).as_bytes());
                sent.push(payload.to_vec());
            }
            far.write_all(&input).await.unwrap();
            far.shutdown().await.unwrap();
            sent
        };
        let called = async {
            let mut receiver = Channel::handshake(Box::new(near), &credentials, false).await.ok()?.receiver;
            let mut received = vec![Bytes::new()];
            while let Ok(frame) = receiver.receive().await {
                received.push(frame);
            }
            Some(received)
        };
        let (sent, received) = block_on(futures::future::join(caller, called));
        assert!(received.iter().all(|received| input[..6] == hello[..6] && *received == sent));
        received.is_some()
    });
}
