//! Hostile datagrams from a holder of the secret.

use lakecache_fuzz::Fuzzer;

use super::*;

const NOW: u64 = 1_000_000;
const BETWEEN: &[u8] = b"\n";

#[test]
fn any_datagrams_are_opened_at_most_once() {
    let node = || Seal {
        session: 1,
        ..Seal::new(&Credentials::new("secret", 4096, None), ([127, 0, 0, 1], 1).into(), NOW)
    };
    let mut sender = node();
    let datagrams = [WHOLE, FIRST_HALF, SECOND_HALF].map(|part| {
        let mut datagram = sender.seal(sender.address, b"news", NOW).remove(0);
        datagram[2] = part;
        datagram[..datagram.len() - MAC_BYTES].to_vec()
    });
    Fuzzer::new([datagrams.join(BETWEEN)]).run(|input| {
        let (mut receiver, mut messages) = (node(), 0);
        for unsealed in input.split(|byte| BETWEEN.contains(byte)).take(16) {
            assert!(receiver.open(unsealed, NOW).is_err());
            let datagram = [unsealed, receiver.mac(receiver.address, unsealed).as_bytes()].concat();
            if let Ok(Some(message)) = receiver.open(&datagram, NOW) {
                assert!(message.ends_with(&unsealed[HEADER_BYTES..]));
                assert_eq!(receiver.open(&datagram, NOW), Ok(None));
                messages += 1;
            }
        }
        messages == 2
    });
}
