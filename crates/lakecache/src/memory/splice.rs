//! Sending from frames without a copy: their pages go through a pipe into the socket.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io::{self, IoSlice, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::frames::Frames;

/// Below this, copying is as quick as the two further calls.
const MIN_BYTES: usize = 24 << 10;
const PIPE_BYTES: libc::c_int = 512 << 10;

/// Set once the system refuses the calls, as some containers do.
static REFUSED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It is empty between calls. If a full socket leaves bytes in it, it is closed.
    static PIPE: Cell<Option<(PipeReader, PipeWriter)>> = const { Cell::new(None) };
}

/// Writes the start of `slices` to a socket that does not block. `None` if that is better done by a copy.
pub(super) fn send(
    frames: &Frames,
    socket: BorrowedFd<'_>,
    slices: &[IoSlice<'_>],
) -> Option<io::Result<usize>> {
    let (head, rest) = slices.split_at(slices.iter().position(|slice| frames.contains(slice))?);
    let pages = &rest[..rest.iter().take_while(|slice| frames.contains(slice)).count()];
    if pages.iter().map(|slice| slice.len()).sum::<usize>() < MIN_BYTES
        || REFUSED.load(Relaxed)
        || !frames.can_lend()
    {
        return None;
    }
    let pipe = PIPE.take().or_else(open_pipe)?;
    if head.iter().any(|slice| !slice.is_empty()) {
        PIPE.set(Some(pipe));
        return Some(send_head(socket, head));
    }
    pages.iter().for_each(|slice| frames.lend(slice));
    let iovecs = pages.as_ptr().cast::<libc::iovec>();
    let flags = libc::SPLICE_F_NONBLOCK;
    // SAFETY: An `IoSlice` is an `iovec`. The kernel only reads the pages, which never change once lent.
    let piped = unsafe { libc::vmsplice(pipe.1.as_raw_fd(), iovecs, pages.len(), flags) };
    let piped = unless_refused(count(piped))?.ok()?;
    // SAFETY: Both descriptors are open, and neither has an offset.
    let sent =
        unsafe { libc::splice(pipe.0.as_raw_fd(), null_mut(), socket.as_raw_fd(), null_mut(), piped, flags) };
    let sent = unless_refused(count(sent))?;
    if sent.as_ref().is_ok_and(|&sent| sent == piped) {
        PIPE.set(Some(pipe));
    }
    Some(sent)
}

/// Sends with `MSG_MORE`, so that the head shares a packet with the pages that the next call sends.
fn send_head(socket: BorrowedFd<'_>, head: &[IoSlice<'_>]) -> io::Result<usize> {
    // SAFETY: Zeroes are a valid `msghdr`, an `IoSlice` is an `iovec`, and the kernel only reads them.
    count(unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = head.as_ptr().cast_mut().cast();
        message.msg_iovlen = head.len() as _;
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_MORE | libc::MSG_NOSIGNAL)
    })
}

fn open_pipe() -> Option<(PipeReader, PipeWriter)> {
    // SAFETY: Zeroes are a valid `sigaction`, and without a new action the call only reads the present one.
    let on_sigpipe = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    // Unlike `send`, `splice` cannot be told not to raise it.
    if on_sigpipe != libc::SIG_IGN {
        return refuse(&"SIGPIPE is not ignored");
    }
    let pipe = io::pipe().ok()?;
    // SAFETY: The descriptor is open, and the calls take no pointer.
    let bytes = unsafe {
        libc::fcntl(pipe.1.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES);
        libc::fcntl(pipe.1.as_raw_fd(), libc::F_GETPIPE_SZ)
    };
    if bytes < MIN_BYTES as libc::c_int { refuse(&"the user's pipes are at their limit") } else { Some(pipe) }
}

fn refuse<T>(why: &dyn std::fmt::Display) -> Option<T> {
    if !REFUSED.swap(true, Relaxed) {
        tracing::info!(%why, "memory hits are copied to their sockets, not spliced");
    }
    None
}

fn count(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

fn unless_refused(result: io::Result<usize>) -> Option<io::Result<usize>> {
    use libc::{EACCES, EINVAL, ENOSYS, EOPNOTSUPP, EPERM};
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(EACCES | EINVAL | ENOSYS | EOPNOTSUPP | EPERM)) => {
            refuse(&error)
        }
        result => Some(result),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;
    use crate::memory::BlockBuffer;

    const FRAME: usize = 64 << 10;

    #[test]
    fn what_a_full_socket_has_taken_stays_the_same_while_its_frames_are_reused() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut server = listener.accept().unwrap().0;
        server.set_nonblocking(true).unwrap();
        let frames = Frames::new(FRAME as u64, 1).unwrap();
        let mut expected = Vec::new();
        let mut times_full = 0;
        let mut unread = 0;
        for number in 0.. {
            let mut buffer = BlockBuffer::new(Some(&frames), FRAME);
            buffer.append(&pattern(number));
            let mut slices = &mut [IoSlice::new(b"head"), IoSlice::new(&buffer[number % 5000..])][..];
            slices.iter().for_each(|slice| expected.extend_from_slice(slice));
            while !slices.is_empty() {
                match send(&frames, server.as_fd(), slices).unwrap_or_else(|| server.write_vectored(slices)) {
                    Ok(sent) => {
                        IoSlice::advance_slices(&mut slices, sent);
                        unread += sent;
                    }
                    Err(error) => {
                        assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
                        let mut found = vec![0; std::mem::take(&mut unread)];
                        client.read_exact(&mut found).unwrap();
                        assert!(found.iter().copied().eq(expected.drain(..found.len())));
                        times_full += usize::from(!found.is_empty());
                    }
                }
            }
            if times_full >= 3 {
                break;
            }
        }
        assert!(!REFUSED.load(Relaxed), "this system does not splice");
    }

    fn pattern(seed: usize) -> Vec<u8> {
        (0..FRAME).map(|at| (at / 3 + seed) as u8).collect()
    }
}
