//! How much memory this process may use: the machine's, or the tightest cgroup limit above it.

use std::fs;
use std::path::Path;

pub(crate) fn memory_bytes() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    physical_bytes().min(cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).unwrap_or(u64::MAX))
}

#[allow(unsafe_code)]
fn physical_bytes() -> u64 {
    // SAFETY: `sysconf` takes and returns plain integers, and has no preconditions.
    let (pages, page_size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages.max(0) as u64).saturating_mul(page_size.max(0) as u64)
}

/// `groups` has a line `id:controllers:path` for each hierarchy. Version 2 lists no controllers.
fn cgroup_limit(root: &Path, groups: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A container sees its own group at the mount's top, whatever the path says.
        let read =
            |group: &Path| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "4096\n"),
            ("pod/app/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/pod/app\n"), Some(4096));
        assert_eq!(cgroup_limit(root.path(), "5:cpu:/other\n4:memory:/docker/1f2e\n"), Some(8192));
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), None);
    }
}
