//! Keeps the machine's other users away from a listener that has no secret.
//!
//! Such a listener acts with the node's credentials for whoever connects. So it asks the kernel who owns the
//! other end of each loopback connection, and accepts only the node's own user and root.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::TcpStream;

/// Fails, with the reason, unless the client on `stream` runs as this process's user or as root.
pub async fn check_same_user(stream: &TcpStream) -> Result<(), String> {
    let ours = rustix::process::geteuid().as_raw();
    match client_user(stream).await {
        Ok(Some(user)) if user == ours || user == 0 => Ok(()),
        Ok(Some(user)) => Err(format!("it runs as user {ours}, and the client as user {user}")),
        Ok(None) => Err(format!("it runs as user {ours}, and found no such user behind the client's socket")),
        Err(error) => Err(format!("it cannot tell which user the client is ({error})")),
    }
}

/// `None` if no process has the client's socket open. The kernel reports a closed socket as root's.
async fn client_user(stream: &TcpStream) -> io::Result<Option<u32>> {
    let client = canonical(stream.peer_addr()?);
    let server = canonical(stream.local_addr()?);
    #[cfg(target_os = "linux")]
    if let Ok(user) = ask_sock_diag(client, server) {
        return Ok(Some(user));
    }
    // Some kernels and sandboxes lack sock_diag. The other ways read a list of all sockets, which is slow.
    let search = if cfg!(target_os = "linux") { search_proc } else { search_lsof };
    tokio::task::spawn_blocking(move || search(client, server)).await?
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Looks one socket up as sock_diag(7) describes.
#[cfg(target_os = "linux")]
fn ask_sock_diag(client: SocketAddr, server: SocketAddr) -> io::Result<u32> {
    use std::io::Read;

    use bytes::{Buf, BufMut};
    use socket2::{Domain, Socket, Type};

    const AF_NETLINK: i32 = 16;
    const NETLINK_SOCK_DIAG: i32 = 4;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const REQUEST_BYTES: u32 = 72;

    let ports = [client.port().to_be_bytes(), server.port().to_be_bytes()].concat();
    // A `nlmsghdr`, with no sequence number or port id.
    let mut request = Vec::new();
    request.put_u32_ne(REQUEST_BYTES);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST);
    request.put_bytes(0, 8);
    // An `inet_diag_req_v2`, for any state, any interface and any cookie.
    request.put_slice(&[i32::from(Domain::for_address(client)) as u8, IPPROTO_TCP, 0, 0]);
    request.put_u32_ne(u32::MAX);
    request.put_slice(&ports);
    for address in [client, server] {
        match address.ip() {
            IpAddr::V4(ip) => request.put_slice(&[ip.octets(), [0; 4], [0; 4], [0; 4]].concat()),
            IpAddr::V6(ip) => request.put_slice(&ip.octets()),
        }
    }
    request.put_u32_ne(0);
    request.put_u64_ne(u64::MAX);

    // The kernel answers within `send`.
    let mut socket =
        Socket::new(AF_NETLINK.into(), Type::DGRAM.nonblocking(), Some(NETLINK_SOCK_DIAG.into()))?;
    socket.send(&request)?;
    let mut reply = [0; 512];
    let length = socket.read(&mut reply)?;
    // A `nlmsghdr` and an `inet_diag_msg`. Without such a connection, it may be of a listener on that port.
    let is_found =
        length >= 88 && (&reply[4..]).get_u16_ne() == SOCK_DIAG_BY_FAMILY && reply[20..24] == ports;
    let user = (&reply[80..]).get_u32_ne();
    let inode = (&reply[84..]).get_u32_ne();
    if is_found && inode != 0 { Ok(user) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn search_proc(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let mut table = std::fs::read_to_string("/proc/net/tcp")?;
    // An IPv6 socket can connect to an IPv4 address, as Java's do. The file is absent without IPv6.
    table += &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    Ok(table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = fields[..] else { return None };
        let is_client = parse_proc_address(local)? == client && parse_proc_address(remote)? == server;
        user.parse().ok().filter(|_| is_client && inode != "0")
    }))
}

/// Reads `0100007F:24B8`: the address as 32-bit words in the machine's byte order, and the port.
fn parse_proc_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut octets = Vec::new();
    for start in (0..words.len()).step_by(8) {
        octets.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&octets[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

/// For macOS and the BSDs. lsof prints a process's user as `u501`, and then each socket as `nFROM->TO`.
fn search_lsof(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let filter = format!("-iTCP:{}", client.port());
    let output = std::process::Command::new("lsof").args(["-nP", "-Fun", &filter]).output()?;
    let wanted = format!("n{client}->{server}");
    let mut user = None;
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some(id) = line.strip_prefix('u') {
            user = id.parse().ok();
        } else if line == wanted {
            return Ok(user);
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn our_own_socket_is_accepted_while_it_is_open_and_not_after() {
        for (listen, connect) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
        {
            if connect.contains(':') && TcpListener::bind("[::1]:0").await.is_err() {
                continue;
            }
            let listener = TcpListener::bind((listen, 0)).await.unwrap();
            let server = listener.local_addr().unwrap();
            let client = TcpStream::connect((connect, server.port())).await.unwrap();
            let (accepted, from) = listener.accept().await.unwrap();
            assert_eq!(check_same_user(&accepted).await, Ok(()), "{connect}");
            #[cfg(target_os = "linux")]
            assert_eq!(search_proc(from, server).unwrap(), client_user(&accepted).await.unwrap());
            drop(client);
            assert!(check_same_user(&accepted).await.is_err(), "{connect} {from}");
        }
    }
}
