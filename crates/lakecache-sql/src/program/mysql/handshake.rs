//! The start of a connection: capabilities, TLS and the password.
//!
//! Both `mysql_native_password` and `caching_sha2_password` prove the password without sending it.

use rand::Rng;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::packet::{self, AUTOCOMMIT, Closed, Fields, Outbox, Refusal};
use super::results::UTF8MB4;
use crate::session::SERVER_VERSION;

const LONG_PASSWORD: u32 = 1;
const LONG_FLAG: u32 = 1 << 2;
const CONNECT_WITH_DB: u32 = 1 << 3;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const TRANSACTIONS: u32 = 1 << 13;
const SECURE_CONNECTION: u32 = 1 << 15;
const MULTI_STATEMENTS: u32 = 1 << 16;
const MULTI_RESULTS: u32 = 1 << 17;
const PLUGIN_AUTH: u32 = 1 << 19;

const NATIVE: &[u8] = b"mysql_native_password";
const SHA2: &[u8] = b"caching_sha2_password";

/// For a client that has not proved who it is.
const MAX_PACKET_BYTES: usize = 16 << 10;
/// A request for TLS is a reply cut off after its fixed fields.
const FIXED_FIELDS: usize = 32;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// What a client must have to log in.
pub(super) struct LoginPolicy {
    pub password: Option<String>,
    pub requires_tls: bool,
}

pub(super) struct Login {
    pub user: String,
    pub database: Option<String>,
    pub multi_statements: bool,
}

struct Reply<'a> {
    capabilities: u32,
    user: &'a [u8],
    proof: &'a [u8],
    database: Option<&'a [u8]>,
    plugin: &'a [u8],
}

fn capabilities(payload: &[u8]) -> u32 {
    payload.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes))
}

impl<'a> Reply<'a> {
    fn parse(payload: &'a [u8]) -> Option<Self> {
        let capabilities = capabilities(payload);
        let mut fields = Fields(payload);
        let has = |flag: u32| capabilities & flag != 0;
        (has(PROTOCOL_41) && has(SECURE_CONNECTION)).then_some(())?;
        fields.take(FIXED_FIELDS)?;
        let user = fields.until_nul()?;
        let proof = fields.counted()?;
        let database =
            has(CONNECT_WITH_DB).then(|| fields.until_nul()).flatten().filter(|name| !name.is_empty());
        let plugin = has(PLUGIN_AUTH).then(|| fields.until_nul()).flatten().unwrap_or(NATIVE);
        Some(Self { capabilities, user, proof, database, plugin })
    }
}

fn greeting(connection: u32, nonce: &[u8; 20], offers_tls: bool) -> Vec<u8> {
    let always = LONG_PASSWORD | LONG_FLAG | CONNECT_WITH_DB | PROTOCOL_41 | TRANSACTIONS | SECURE_CONNECTION;
    let flags = (always | MULTI_STATEMENTS | MULTI_RESULTS | PLUGIN_AUTH | if offers_tls { SSL } else { 0 })
        .to_le_bytes();
    let head: &[&[u8]] =
        &[&[10], SERVER_VERSION.as_bytes(), &[0], &connection.to_le_bytes(), &nonce[..8], &[0]];
    let middle: &[&[u8]] =
        &[&flags[..2], &[UTF8MB4], &AUTOCOMMIT.to_le_bytes(), &flags[2..], &[21], &[0; 10]];
    [head.concat(), middle.concat(), [&nonce[8..], &[0], NATIVE, &[0]].concat()].concat()
}

/// What a client that knows the password sends.
fn expected_proof(password: &str, nonce: &[u8], plugin: &[u8]) -> Vec<u8> {
    let algorithm: &Algorithm = if plugin == SHA2 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
    let once = digest(algorithm, password.as_bytes());
    let twice = digest(algorithm, once.as_ref());
    let salted = if plugin == SHA2 { [twice.as_ref(), nonce] } else { [nonce, twice.as_ref()] };
    once.as_ref().iter().zip(digest(algorithm, &salted.concat()).as_ref()).map(|(a, b)| a ^ b).collect()
}

impl LoginPolicy {
    /// On success, the caller must still send the OK packet. `socket` is replaced if TLS begins.
    pub async fn log_in(
        &self,
        connection: u32,
        socket: &mut Box<dyn Socket>,
        outbox: &mut Outbox,
        tls: Option<TlsAcceptor>,
    ) -> Result<Login, Closed> {
        let refuse = |code, state, message: &str| Err(Closed::Refused(Refusal::new(code, state, message)));
        let nonce: [u8; 20] = std::array::from_fn(|_| rand::rng().random_range(b'!'..=b'~'));
        outbox.push(&greeting(connection, &nonce, tls.is_some()));
        outbox.send(socket).await?;
        let mut payload = packet::read(socket, &mut outbox.sequence, MAX_PACKET_BYTES).await?;
        if payload.len() == FIXED_FIELDS
            && capabilities(&payload) & SSL != 0
            && let Some(tls) = tls
        {
            let plain = std::mem::replace(socket, Box::new(tokio::io::empty()));
            *socket = Box::new(tls.accept(plain).await?);
            payload = packet::read(socket, &mut outbox.sequence, MAX_PACKET_BYTES).await?;
        } else if self.requires_tls {
            return refuse(3159, "HY000", "this server accepts connections with TLS only");
        }
        let Some(reply) = Reply::parse(&payload) else {
            return refuse(
                1043,
                "08S01",
                "bad handshake: the client must speak protocol 4.1, and ask for TLS only if it is offered",
            );
        };
        let user = String::from_utf8_lossy(reply.user).into_owned();
        if let Some(password) = &self.password {
            let mut plugin = reply.plugin;
            let mut proof = reply.proof.to_vec();
            if reply.capabilities & PLUGIN_AUTH != 0
                && (![NATIVE, SHA2].contains(&plugin) || proof.is_empty())
            {
                // Clients that lack the old method name the new one, and wait to be asked.
                plugin = if plugin == SHA2 { SHA2 } else { NATIVE };
                outbox.push(&[&[0xfe], plugin, &[0], &nonce, &[0]].concat());
                outbox.send(socket).await?;
                proof = packet::read(socket, &mut outbox.sequence, MAX_PACKET_BYTES).await?;
            }
            if !bool::from(proof.ct_eq(&expected_proof(password, &nonce, plugin))) {
                return refuse(1045, "28000", &format!("access denied for user {user:?}: wrong password"));
            } else if plugin == SHA2 {
                outbox.push(&[1, 3]);
            }
        }
        let database = reply.database.map(|name| String::from_utf8_lossy(name).into_owned());
        Ok(Login { user, database, multi_statements: reply.capabilities & MULTI_STATEMENTS != 0 })
    }
}
