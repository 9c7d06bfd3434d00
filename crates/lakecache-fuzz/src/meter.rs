//! The allocator of every test program that fuzzes. It counts for one thread, so tests can run side by side.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::io::{self, Write};

/// The system may refuse this much, which ends the process before the case can be reported.
const PERILOUS_BYTES: isize = 1 << 30;

thread_local! {
    /// While a case runs, the bytes that it holds now and held at most.
    static HELD: Cell<Option<(isize, isize)>> = const { Cell::new(None) };
    static INPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

fn count(change: isize) {
    let Some((now, peak)) = HELD.take() else { return };
    let now = now.saturating_add(change);
    if peak < PERILOUS_BYTES && now >= PERILOUS_BYTES {
        INPUT.with_borrow(|input| {
            drop(writeln!(io::stderr(), "{now} bytes are wanted for {}", input.escape_ascii()))
        });
    }
    HELD.set(Some((now, peak.max(now))));
}

// SAFETY: every call goes to the system's allocator unchanged. Counting does not unwind, and is off while it
// reports, so it cannot recurse.
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `case`, which must not unwind, and gives the most memory that it held on this thread.
pub(crate) fn peak_bytes<T>(input: &[u8], case: impl FnOnce() -> T) -> (T, usize) {
    INPUT.with_borrow_mut(|copy| input.clone_into(copy));
    HELD.set(Some((0, 0)));
    let result = case();
    (result, HELD.take().map_or(0, |(_, peak)| peak as usize))
}
