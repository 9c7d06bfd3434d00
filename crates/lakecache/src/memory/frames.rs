//! Buffers for whole blocks: *frames* of one size, cut from huge pages and reused.
//!
//! A frame can be *lent* to a socket, which sends straight from its pages and never reports when it is done.
//! So those pages are never written again. When the frame is freed they are discarded, and it gets new ones.

#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::system::{HUGE_PAGE_BYTES, Region};

/// Smaller blocks come from the allocator. No system's pages are larger than this.
const MIN_FRAME_BYTES: usize = 64 << 10;

/// How many bytes of free frames keep their pages. They count against no budget.
const SPARE_BYTES: usize = 16 << 20;

pub(crate) struct Frames {
    region: Region,
    frame_bytes: usize,
    count: usize,
    /// The first frame that has never been made accessible. This lock is taken before `free`.
    opened: Mutex<usize>,
    free: Mutex<Free>,
    /// A bit for each frame.
    lent: Box<[AtomicU64]>,
    /// Set once discarding pages has failed, as under `mlock`. Lending then stops, since it would leak frames.
    is_locked: AtomicBool,
}

#[derive(Default)]
struct Free {
    backed: Vec<usize>,
    discarded: Vec<usize>,
}

impl Frames {
    /// Room for `most_bytes` of blocks, if such blocks suit frames. It takes no memory until it is used.
    pub fn new(block_size: u64, most_bytes: u64) -> Option<Arc<Self>> {
        let frame_bytes = usize::try_from(block_size).ok().filter(|&bytes| bytes >= MIN_FRAME_BYTES)?;
        // Freeing a lent frame discards whole pages, which must not reach into its neighbour.
        assert!(frame_bytes.is_multiple_of(MIN_FRAME_BYTES), "a frame must be a whole number of pages");
        let length =
            usize::try_from(most_bytes).ok()?.checked_next_multiple_of(frame_bytes.max(HUGE_PAGE_BYTES))?;
        let region = Region::reserve(length)?;
        let count = length / frame_bytes;
        let lent = (0..count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Some(Arc::new(Self {
            region,
            frame_bytes,
            count,
            opened: Mutex::new(0),
            free: Mutex::default(),
            lent,
            is_locked: AtomicBool::new(false),
        }))
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    pub fn contains(&self, bytes: &[u8]) -> bool {
        self.region.offset_of(bytes).is_some()
    }

    pub fn can_lend(&self) -> bool {
        !self.is_locked.load(Relaxed)
    }

    /// Promises that the pages under `bytes`, which a frame [contains](Self::contains), will never change.
    pub fn lend(&self, bytes: &[u8]) {
        let (word, bit) = self.lent_bit(self.region.offset_of(bytes).expect("a frame") / self.frame_bytes);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    fn take(self: &Arc<Self>) -> Option<Frame> {
        let mut free = self.free.lock();
        let number = if let Some(number) = free.backed.pop() {
            number
        } else if let Some(number) = free.discarded.pop() {
            drop(free);
            self.region.populate(self.byte_range(number..number + 1));
            number
        } else {
            drop(free);
            self.open()?
        };
        Some(Frame { frames: self.clone(), number, length: 0 })
    }

    /// Maps in the next huge page, and returns its first frame. Pages are added in order, so their mappings merge.
    fn open(&self) -> Option<usize> {
        let mut opened = self.opened.lock();
        let batch = *opened..*opened + HUGE_PAGE_BYTES.div_ceil(self.frame_bytes);
        if batch.end > self.count || !self.region.open(self.byte_range(batch.clone())) {
            return None;
        }
        *opened = batch.end;
        self.free.lock().backed.extend(batch.clone().skip(1).rev());
        Some(batch.start)
    }

    fn byte_range(&self, frames: Range<usize>) -> Range<usize> {
        frames.start * self.frame_bytes..frames.end * self.frame_bytes
    }

    fn lent_bit(&self, number: usize) -> (&AtomicU64, u64) {
        (&self.lent[number / 64], 1 << (number % 64))
    }
}

/// The only owner of one frame. Its first `length` bytes have been written.
pub(crate) struct Frame {
    frames: Arc<Frames>,
    number: usize,
    length: usize,
}

impl Frame {
    fn start(&self) -> *mut u8 {
        self.frames.region.at(self.number * self.frames.frame_bytes)
    }

    fn append(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.frames.frame_bytes - self.length);
        // SAFETY: The frame is open and ours alone, and the bytes fit what is left of it.
        unsafe { self.start().add(self.length).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.length += bytes.len();
    }
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: The frame is open, and changes only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let frames = &*self.frames;
        let number = self.number;
        let (word, bit) = frames.lent_bit(number);
        let was_lent = word.fetch_and(!bit, Relaxed) & bit != 0;
        if !was_lent {
            let mut free = frames.free.lock();
            if free.backed.len() * frames.frame_bytes < SPARE_BYTES {
                return free.backed.push(number);
            }
        }
        // SAFETY: The frame is being dropped, so nothing refers to it.
        if unsafe { frames.region.discard(frames.byte_range(number..number + 1)) } {
            return frames.free.lock().discarded.push(number);
        }
        frames.is_locked.store(true, Relaxed);
        if !was_lent {
            frames.free.lock().backed.push(number);
        }
    }
}

/// The bytes of one block, as they arrive.
pub(crate) enum BlockBuffer {
    Frame(Frame),
    Heap(Vec<u8>),
}

impl BlockBuffer {
    pub const EMPTY: Self = Self::Heap(Vec::new());

    /// Room for exactly `length` bytes.
    pub(super) fn new(frames: Option<&Arc<Frames>>, length: usize) -> Self {
        let frame = frames.filter(|frames| frames.frame_bytes == length).and_then(Frames::take);
        frame.map_or_else(|| Self::Heap(Vec::with_capacity(length)), Self::Frame)
    }

    pub fn append(&mut self, bytes: &[u8]) {
        match self {
            Self::Frame(frame) => frame.append(bytes),
            Self::Heap(heap) => heap.extend_from_slice(bytes),
        }
    }

    pub fn freeze(self) -> Bytes {
        match self {
            Self::Frame(frame) => Bytes::from_owner(frame),
            Self::Heap(heap) => heap.into(),
        }
    }
}

impl Deref for BlockBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Frame(frame) => frame.as_ref(),
            Self::Heap(heap) => heap,
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const FRAME: usize = MIN_FRAME_BYTES;

    fn block(frames: &Arc<Frames>, length: usize, byte: u8) -> Bytes {
        let mut buffer = BlockBuffer::new(Some(frames), length);
        buffer.append(&[byte]);
        buffer.append(&vec![byte; length - 1]);
        buffer.freeze()
    }

    #[test]
    fn whole_blocks_take_frames_while_there_are_any_and_the_rest_the_heap() {
        let frames = Frames::new(FRAME as u64, 1).unwrap();
        assert!(!frames.contains(&block(&frames, FRAME - 1, 0)));
        for _ in 0..2 {
            let blocks: Vec<_> = (0..40).map(|byte| block(&frames, FRAME, byte)).collect();
            assert_eq!(blocks.iter().filter(|block| frames.contains(block)).count(), 32);
            assert!((0..).zip(&blocks).all(|(byte, block)| *block == vec![byte; FRAME]));
        }
        assert!(Frames::new(FRAME as u64 / 2, 1 << 30).is_none());
    }

    #[test]
    fn any_number_of_frames_take_a_few_mappings() {
        let frames = Frames::new(HUGE_PAGE_BYTES as u64, 1 << 30).unwrap();
        let taken: Vec<_> = (0..16).map(|_| frames.take().unwrap()).collect();
        let ours = taken[0].start().addr()..=taken[15].start().addr();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let starts = maps.lines().filter_map(|line| usize::from_str_radix(line.split('-').next()?, 16).ok());
        let mappings = starts.filter(|start| ours.contains(start)).count();
        assert!(mappings <= 3, "{mappings} mappings");
    }

    #[test]
    fn where_memory_is_locked_lending_stops_and_only_lent_frames_are_lost() {
        let frames = Frames::new(FRAME as u64, 1).unwrap();
        let lent = block(&frames, FRAME, 1);
        frames.lend(&lent);
        // SAFETY: Locking changes no byte.
        assert_eq!(unsafe { libc::mlock(lent.as_ptr().cast(), FRAME) }, 0);
        drop(lent);
        let free = frames.free.lock();
        assert!(!frames.can_lend() && free.discarded.is_empty() && !free.backed.contains(&0));
    }

    #[test]
    fn few_free_frames_stay_backed_and_none_that_was_lent() {
        let frames = Frames::new(FRAME as u64, 1 << 30).unwrap();
        let mut blocks: Vec<_> = (0..320).map(|_| block(&frames, FRAME, 1)).collect();
        frames.lend(&blocks[319][5..9]);
        blocks.pop();
        assert_eq!(frames.free.lock().discarded, [319]);
        drop(blocks);
        let free = frames.free.lock();
        assert_eq!((free.backed.len() * FRAME, free.discarded.len()), (SPARE_BYTES, 64));
    }
}
