//! Reading every block that an index names, segment by segment and in the order of their slots.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{CheckReport, counted};
use crate::disk::directory::FileName;
use crate::disk::index::Index;
use crate::disk::slot::{Codec, stored_bytes};

/// `open` gives `None` for a segment that is not there.
pub(super) fn verify(
    index: &Index,
    open: impl Fn(FileName) -> io::Result<Option<File>>,
    checked: &mut CheckReport,
    mut progress: impl FnMut(u64, u64),
) -> io::Result<()> {
    let mut slots: Vec<_> = index.entries().filter_map(|id| Some((index.entry(id).slot()?, id))).collect();
    slots.sort_unstable_by_key(|(slot, _)| (slot.class.index(), slot.number));
    let total = slots.iter().map(|&(_, id)| u64::from(index.entry(id).length())).sum();
    let mut done = 0;
    let mut stored = Vec::new();
    let mut data = Vec::new();
    for slots in slots.chunk_by(|(a, _), (b, _)| a.position().0 == b.position().0) {
        let name = FileName::Segment(slots[0].0.position().0);
        let file = open(name)?;
        let file_bytes = file.as_ref().map(File::metadata).transpose()?.map_or(0, |found| found.len());
        // For each problem, how many blocks have it, and the first of them.
        let mut problems = BTreeMap::new();
        for &(slot, id) in slots {
            let length = index.entry(id).length();
            let offset = slot.position().1;
            let problem = match &file {
                None => Some("in a file that is missing".to_owned()),
                Some(_) if offset + u64::from(stored_bytes(length)) > file_bytes => {
                    Some("past the end of the file".to_owned())
                }
                Some(file) => {
                    stored.resize(stored_bytes(length) as usize, 0);
                    data.clear();
                    match file.read_exact_at(&mut stored, offset) {
                        Ok(())
                            if Codec::new(index.key(id), length).decode(&(0..length), &stored, &mut data) =>
                        {
                            None
                        }
                        Ok(()) => Some("with a wrong checksum".to_owned()),
                        Err(error) => Some(format!("that cannot be read ({error})")),
                    }
                }
            };
            if let Some(problem) = problem {
                checked.store(index.description(id).name().store).damaged_bytes += u64::from(length);
                problems.entry(problem).or_insert((0, offset, id)).0 += 1;
            }
            done += u64::from(length);
            progress(done, total);
        }
        for (problem, (count, offset, id)) in problems {
            let blocks = counted(count, "block");
            let number = index.key(id).number;
            let object = index.description(id).name().to_object_name();
            let object = object.map_or("an object with a damaged name".to_owned(), |name| name.to_string());
            let first = format_args!("the first at byte {offset}: block {number} of {object}");
            checked.report(name, format_args!("{blocks} {problem}, {first}"));
        }
    }
    Ok(())
}
