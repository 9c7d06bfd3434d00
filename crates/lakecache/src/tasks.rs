//! Background work: fetches run as tasks of their own, so that they outlive the reader that began them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::host;

#[derive(Debug, Default)]
struct Running {
    next: u64,
    ids: BTreeSet<u64>,
}

#[derive(Debug)]
pub(crate) struct Tasks {
    runtime: Option<Handle>,
    running: Arc<watch::Sender<Running>>,
}

/// Marks its task as ended when dropped, also if the task never ran.
struct Ticket(Arc<watch::Sender<Running>>, u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.send_modify(|running| _ = running.ids.remove(&self.1));
    }
}

impl Tasks {
    /// Without a `runtime`, a task runs on that of the reader.
    pub fn new(runtime: Option<Handle>) -> Self {
        Self { runtime, running: Arc::default() }
    }

    /// Runs work that [`wait_for_running`](Self::wait_for_running) waits for.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut id = 0;
        self.running.send_if_modified(|running| {
            id = running.next;
            running.next += 1;
            running.ids.insert(id);
            false
        });
        let ticket = Ticket(self.running.clone(), id);
        self.spawn_detached(async move {
            work.await;
            drop(ticket);
        });
    }

    pub fn spawn_detached(&self, work: impl Future<Output = ()> + Send + 'static) {
        host::spawn_task(self.runtime.as_ref(), work);
    }

    /// Waits for the work that began before this call.
    pub async fn wait_for_running(&self) {
        let before = self.running.borrow().next;
        let ended = |running: &Running| running.ids.first().is_none_or(|&oldest| oldest >= before);
        let _ = self.running.subscribe().wait_for(ended).await;
    }
}
