//! The calls that the cache makes on a simulated disk, and how its faults affect them.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use libc::{EAGAIN, EEXIST, EIO, ENOENT, ENOSPC, EOPNOTSUPP};
use parking_lot::{Mutex, MutexGuard};

use super::dice::{below, one_in};
use super::disk::{Disk, Fault, State, TOTAL_BYTES};
use super::host::is_own_thread;
use super::inode::{Inode, PAGE};
use super::scheduler::{block_on, fail, pause, yield_now};
use super::trace::{Event, count, note};
use crate::host::{Capacity, FileStatus};

fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

fn injected<T>(event: Event) -> io::Result<T> {
    count(event);
    error(if event == Event::NoSpace { ENOSPC } else { EIO })
}

/// The value is what the call takes off the countdown to a crash.
#[derive(Clone, Copy)]
enum Call {
    Read = 0,
    Write = 1,
    Sync = 8,
}

#[derive(Clone)]
pub struct Folder {
    disk: Arc<Disk>,
    process: u64,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        let disk = Disk::at(path);
        let process = disk.state().process;
        Self { disk, process }
    }

    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.disk.state()).filter(|state| state.process == self.process).map_or(error(EIO), Ok)
    }

    /// Waits as the device would. Calls made while opening the cache get no faults, since opening may fail or wait.
    fn call(&self, call: Call, what: fmt::Arguments<'_>) -> io::Result<MutexGuard<'_, State>> {
        let (hanging, hung, failing, failed) = match call {
            Call::Read => (Fault::HangingReads, Event::HangingRead, Fault::ReadErrors, Event::ReadError),
            _ => (Fault::HangingWrites, Event::HangingWrite, Fault::WriteErrors, Event::WriteError),
        };
        let triggers = |fault| is_own_thread() && self.state().is_ok_and(|state| state.triggers(fault));
        let crashes = self.state().is_ok_and(|mut state| {
            let was_counting = state.crash_countdown.is_some();
            state.crash_countdown =
                state.crash_countdown.and_then(|crash_countdown| crash_countdown.checked_sub(call as u64));
            was_counting && state.crash_countdown.is_none()
        });
        if crashes {
            self.disk.crash_due.notify_waiters();
            block_on(self.disk.fault_cleared.notified());
        } else if triggers(hanging) {
            count(hung);
            block_on(self.disk.fault_cleared.notified());
        } else if triggers(Fault::Slow) {
            block_on(pause(below(300)));
        } else if one_in(self.disk.latency_odds) {
            block_on(pause(1));
        } else {
            yield_now();
        }
        // A sync that fails has effects of its own.
        if !matches!(call, Call::Sync) && (triggers(failing) || triggers(Fault::AllErrors)) {
            return injected(failed);
        }
        self.state().inspect(|_| note(format_args!("disk{}: {what}", self.disk.number)))
    }

    pub fn try_lock(&self) -> io::Result<()> {
        self.call(Call::Read, format_args!("lock"))?.is_locked = true;
        Ok(())
    }

    pub fn unlock(&self) {
        if let Ok(mut state) = self.state() {
            state.is_locked = false;
        }
    }

    pub fn check_access(&self) -> io::Result<()> {
        self.state().map(drop)
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.call(Call::Read, format_args!("list"))?.names.keys().cloned().collect())
    }

    pub fn status(&self, name: &str) -> io::Result<FileStatus> {
        self.state()?.names.get(name).map_or(error(ENOENT), |inode| Ok(found(&inode.lock(), true)))
    }

    pub fn open(&self, name: &str, create: bool) -> io::Result<File> {
        let call = if create { Call::Write } else { Call::Read };
        let mut state = self.call(call, format_args!("{} {name}", if create { "create" } else { "open" }))?;
        let inode = match (state.names.get(name), create) {
            (Some(inode), false) => inode.clone(),
            (Some(_), true) => return error(EEXIST),
            (None, false) => return error(ENOENT),
            (None, true) if state.free_bytes() == 0 && state.triggers(Fault::Full) => {
                return injected(Event::NoSpace);
            }
            (None, true) => state.change_names(|names| names.entry(name.into()).or_default().clone()),
        };
        state.open_files += 1;
        Ok(File { folder: self.clone(), name: name.into(), inode })
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.call(Call::Write, format_args!("remove {name}"))?;
        state.change_names(|names| names.remove(name)).map_or(error(ENOENT), |_| Ok(()))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(Call::Write, format_args!("rename {from} to {to}"))?.change_names(|names| {
            let Some(inode) = names.remove(from) else { return error(ENOENT) };
            names.insert(to.into(), inode);
            Ok(())
        })
    }

    pub fn sync(&self) -> io::Result<()> {
        let mut state = self.call(Call::Sync, format_args!("sync the directory"))?;
        if state.triggers(Fault::SyncErrors) || state.triggers(Fault::AllErrors) {
            return injected(Event::SyncError);
        }
        state.earlier_names.clear();
        Ok(())
    }

    pub fn file_system(&self) -> io::Result<u64> {
        Ok(self.disk.number)
    }

    pub fn capacity(&self) -> io::Result<Capacity> {
        let available_bytes = self.call(Call::Read, format_args!("statvfs"))?.free_bytes();
        let total_bytes = TOTAL_BYTES;
        let used_bytes = TOTAL_BYTES - available_bytes;
        Ok(Capacity { block_bytes: PAGE, total_bytes, used_bytes, available_bytes })
    }
}

fn found(inode: &Inode, has_name: bool) -> FileStatus {
    FileStatus { length: inode.length(), allocated_bytes: inode.allocated_bytes(), is_file: true, has_name }
}

pub struct File {
    folder: Folder,
    /// The one that it was opened by.
    name: String,
    inode: Arc<Mutex<Inode>>,
}

impl File {
    fn call(&self, call: Call, what: &str, offset: u64, length: u64) -> io::Result<MutexGuard<'_, State>> {
        let state = self.folder.call(call, format_args!("{what} {} {offset}+{length}", self.name))?;
        if !matches!(call, Call::Read) && !state.is_locked {
            fail(format!("{} was changed without the directory's lock", self.name));
        }
        Ok(state)
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        drop(self.call(Call::Read, "read", offset, buffer.len() as u64)?);
        let is_whole = self.inode.lock().read(buffer, offset) == buffer.len();
        if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// It may stop short, and at once: Linux 5.9 and 5.10 give 0 for a page that is missing.
    pub fn read_without_waiting(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        yield_now();
        let disk = &self.folder.disk;
        let length = match (disk.reads_without_waiting, one_in(disk.cold_odds)) {
            (false, _) => return error(EOPNOTSUPP),
            (true, true) if one_in(2) => return error(EAGAIN),
            (true, true) => below(buffer.len() as u64) as usize,
            (true, false) => buffer.len(),
        };
        self.folder.state().map(|_| self.inode.lock().read(&mut buffer[..length], offset))
    }

    pub fn is_resident(&self, _: u64, _: usize) -> io::Result<bool> {
        Ok(!one_in(self.folder.disk.cold_odds))
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = self.call(Call::Write, "write", offset, bytes.len() as u64)?;
        let before = state.allocated_bytes();
        let free_bytes = state.free_bytes();
        let fails = state.triggers(Fault::WriteErrors);
        let length = if fails { below(bytes.len() as u64) as usize } else { bytes.len() };
        let fitting = self.inode.lock().allocate(offset, length, free_bytes);
        self.store(&state, &bytes[..fitting], offset);
        let after = state.allocated_bytes();
        if after > before.max(state.quota_bytes) {
            fail(format!("the files grew to {after} bytes, past their quota of {}", state.quota_bytes));
        }
        match fails {
            true => injected(Event::WriteError),
            false if fitting < length => injected(Event::NoSpace),
            false => Ok(()),
        }
    }

    /// Writes bytes that the file system has made room for.
    fn store(&self, state: &State, bytes: &[u8], offset: u64) {
        if state.triggers(Fault::TornWrites) {
            let ends = [(); 2].map(|()| below(bytes.len() as u64));
            let start = ends[0].min(ends[1]);
            let end = ends[0].max(ends[1]);
            self.inode.lock().overwrite(&bytes[start as usize..end as usize], offset + start);
            count(Event::TornWrite);
        } else if state.triggers(Fault::LostWrites) {
            count(Event::LostWrite);
        } else if state.triggers(Fault::MisplacedWrites) {
            // A whole block in another's slot is the hardest to tell from the right one.
            let mut victim = state.any_file().filter(|_| one_in(3)).unwrap_or(&self.inode).lock();
            let stride = bytes.len().max(1) as u64;
            let place = below(victim.length() / stride) * stride;
            victim.overwrite(bytes, place);
            victim.may_be_corrupt = true;
            count(Event::MisplacedWrite);
        } else {
            return self.inode.lock().overwrite(bytes, offset);
        }
        self.inode.lock().may_be_corrupt = true;
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        self.call(Call::Write, "resize", 0, length).map(|_| self.inode.lock().set_length(length))
    }

    pub fn punch(&self, offset: u64, length: u64) -> io::Result<()> {
        let state = self.call(Call::Write, "punch", offset, length)?;
        if !self.folder.disk.punches_holes {
            return error(EOPNOTSUPP);
        }
        // Splitting an extent can take a block.
        if state.free_bytes() == 0 && state.triggers(Fault::Full) && one_in(4) {
            return injected(Event::NoSpace);
        }
        let mut inode = self.inode.lock();
        let before = inode.allocated_bytes();
        inode.punch(offset..offset + length);
        if inode.allocated_bytes() < before {
            count(Event::Punch);
        }
        Ok(())
    }

    pub fn sync_data(&self) -> io::Result<()> {
        let state = self.call(Call::Sync, "sync", 0, 0)?;
        if state.triggers(Fault::SyncErrors) || state.triggers(Fault::AllErrors) {
            self.inode.lock().fail_sync();
            return injected(Event::SyncError);
        }
        self.inode.lock().sync();
        Ok(())
    }

    pub fn status(&self) -> io::Result<FileStatus> {
        let has_name = self.folder.state()?.names.values().any(|other| Arc::ptr_eq(other, &self.inode));
        Ok(found(&self.inode.lock(), has_name))
    }

    pub fn turn_off_read_ahead(&self) {}

    pub fn will_need(&self, offset: u64, length: u64) {
        drop(self.call(Call::Read, "advise", offset, length));
    }

    pub fn is_in_memory(&self) -> bool {
        false
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.folder.disk.state().open_files -= 1;
    }
}
