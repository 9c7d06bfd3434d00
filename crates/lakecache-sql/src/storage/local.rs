//! What a directory needs beyond object_store's client, which never syncs and has no conditional writes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Makes a file, or its absence, survive a power cut, with the folders that lead to it.
pub(super) async fn sync(path: PathBuf) -> io::Result<()> {
    use ErrorKind::{InvalidInput, NotFound, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    blocking(move || {
        path.ancestors().try_for_each(|path| match File::open(path).and_then(|file| file.sync_all()) {
            // A folder that we cannot open or sync is not one that we made.
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound | PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                ) =>
            {
                Ok(())
            }
            other => other,
        })
    })
    .await
}

/// Keeps other processes that ask for this folder waiting, until the result is dropped.
pub(crate) async fn lock_folder(path: PathBuf) -> io::Result<File> {
    blocking(move || {
        std::fs::create_dir_all(&path)?;
        let folder = File::open(path)?;
        // Some network file systems lock no folders. There, the last writer wins.
        let _ = folder.lock();
        Ok(folder)
    })
    .await
}
