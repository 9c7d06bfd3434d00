//! Harming a real node's files, while it is stopped and while it serves.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rand::prelude::*;
use rustix::process::Signal;

use crate::lake::{Change, FLAGS, Lake};
use crate::load::{Habits, Load};
use crate::node::{Node, Site};

#[derive(Debug, Clone, Copy)]
enum Harm {
    Flip,
    Zero,
    SwapHalves,
    SwapFiles,
    Truncate,
    Delete,
}

/// The index, a segment of aligned slots and one of packed slots.
const FILES: [&str; 3] = ["lakecache.index", "lakecache-65536-0.segment", "lakecache-3072-0.segment"];

impl Harm {
    const ALL: [Self; 6] =
        [Self::Flip, Self::Zero, Self::SwapHalves, Self::SwapFiles, Self::Truncate, Self::Delete];

    /// Changes the file in place, so that a node which has it open meets the harm.
    fn strike(self, path: &Path, other: &Path, rng: &mut StdRng) {
        let file = File::options().write(true).open(path).unwrap();
        let mut bytes = fs::read(path).unwrap();
        let half = bytes.len() / 2;
        match self {
            // Several, since one might fall in a slot's padding.
            Self::Flip => {
                (0..32).for_each(|_| *bytes.choose_mut(rng).unwrap() ^= 1 << rng.random_range(0..8))
            }
            Self::Zero => bytes[rng.random_range(0..half)..][..half].fill(0),
            Self::SwapHalves => bytes.rotate_left(half),
            Self::SwapFiles => {
                let spare = path.with_extension("spare");
                let renames = [(path, &*spare), (other, path), (&spare, other)];
                return renames.into_iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
            }
            Self::Truncate => return file.set_len(rng.random_range(40..half as u64)).unwrap(),
            Self::Delete => return fs::remove_file(path).unwrap(),
        }
        file.write_all_at(&bytes, 0).unwrap();
    }
}

/// Does each harm to each file, and sees the directory heal before the next. `harmed` gets a running node
/// with every block on disk, and the name of the file and the way to harm it. It leaves the node stopped.
fn harm_in_every_way(harmed: impl Fn(&Site, &Lake<'_>, Node, &str, &mut dyn FnMut())) {
    let site = Site::new();
    let mut rng = StdRng::seed_from_u64(1);
    let lake = Lake::new(&site.origin, 2 << 20, 256 << 10, &[Change::Never]);
    let flags = format!(
        "{FLAGS} --cache-dir cache --set disable_storage_page_cache=true --set datacache_block_size=64K"
    );
    let read_everything = |node: &Node| Load::new(&lake, node, Habits::default()).read_everything();
    let paths = FILES.map(|name| site.home.path().join("cache").join(name));
    let mut cases = Harm::ALL.into_iter().flat_map(|harm| (0..FILES.len()).map(move |file| (harm, file)));
    loop {
        let mut node = site.start(&flags);
        read_everything(&node);
        assert!(node.stop(Signal::TERM).success());
        let report = site.check("cache");
        assert!(
            report["damage"] == serde_json::json!([]) && report["total"]["bytes"] == lake.total_bytes(),
            "{report}"
        );

        let node = site.start(&flags);
        read_everything(&node);
        assert_eq!(node.stats()["OriginBytes"], 0);
        let Some((harm, file)) = cases.next() else { return };
        println!("{harm:?} {}", FILES[file]);
        let mut strike = || harm.strike(&paths[file], &paths[(file + 1) % paths.len()], &mut rng);
        harmed(&site, &lake, node, FILES[file], &mut strike);
    }
}

#[test]
fn harm_while_stopped_is_found_by_a_check_and_heals() {
    harm_in_every_way(|site, _, mut node, file, strike| {
        assert!(node.stop(Signal::TERM).success());
        strike();
        let report = site.check("cache");
        // A lost index hides what else is wrong.
        let mut damaged = report["damage"].as_array().unwrap().iter().map(|damage| &damage["file"]);
        assert!(damaged.any(|name| name == file || name == FILES[0]), "{report}");
    });
}

#[test]
fn harm_while_serving_fails_no_read_and_heals() {
    harm_in_every_way(|_, lake, mut node, _, strike| {
        let load = Load::new(lake, &node, Habits { clients: 2, ..Habits::default() });
        load.during(|| {
            load.await_reads(2);
            strike();
            load.read_everything();
        });
        assert!(node.stop(Signal::TERM).success());
    });
}
