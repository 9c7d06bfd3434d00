//! SIGTERM and Ctrl-C stop a node, and SIGHUP makes it read its settings again.

use std::time::Duration;

use lakecache::{Cache, Error, ErrorKind, Result, Settings};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use super::NodeArgs;
use crate::settings::ServerSettings;

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind)
        .map_err(|error| Error::new(ErrorKind::Unsupported, format!("cannot handle signals: {error}")))
}

/// SIGTERM or Ctrl-C. A second one ends the process at once.
#[derive(Debug, Clone)]
pub struct StopSignal(watch::Receiver<Option<SignalKind>>);

impl StopSignal {
    /// Takes over both signals. Call it inside a runtime, before there is anything to stop cleanly.
    pub fn listen() -> Result<Self> {
        let mut terminate = listen(SignalKind::terminate())?;
        let mut interrupt = listen(SignalKind::interrupt())?;
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            loop {
                let (name, kind) = tokio::select! {
                    _ = terminate.recv() => ("SIGTERM", SignalKind::terminate()),
                    _ = interrupt.recv() => ("SIGINT", SignalKind::interrupt()),
                };
                if sender.send_replace(Some(kind)).is_some() {
                    warn!(signal = name, "stopping at once, without the pending fills");
                    std::process::exit(128 + kind.as_raw_value());
                }
                info!(signal = name, "stopping");
            }
        });
        Ok(Self(receiver))
    }

    /// Whether a signal has come.
    pub fn has_come(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Ends once a signal has come, before or after this call.
    pub async fn received(mut self) {
        // The sender lives as long as the runtime.
        let _ = self.0.wait_for(Option::is_some).await;
    }

    /// Ends at Ctrl-C, or `shutdown_delay_seconds` after SIGTERM, so that a load balancer can notice first.
    pub async fn delayed(self, cache: Cache) {
        self.clone().received().await;
        let is_terminate = *self.0.borrow() == Some(SignalKind::terminate());
        tokio::time::sleep(if is_terminate {
            cache.settings().shutdown_delay_seconds()
        } else {
            Duration::ZERO
        })
        .await;
    }
}

/// Takes over SIGHUP, which from now on applies what has changed in the settings file, and calls `also`.
pub fn reload_on_hangup(arguments: NodeArgs, cache: Cache, also: impl Fn() + Send + 'static) -> Result<()> {
    let mut hangup = listen(SignalKind::hangup())?;
    let mut applied = arguments.settings()?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            also();
            let wanted = match arguments.settings() {
                Ok(wanted) => wanted,
                Err(error) => {
                    warn!(%error, "keeping the settings as they were");
                    continue;
                }
            };
            // Shrinking frees memory on the calling thread.
            let old = applied.clone();
            let cache = cache.clone();
            if let Ok(new) = tokio::task::spawn_blocking(move || apply_changes(&cache, old, &wanted)).await {
                applied = new;
            }
            info!("read the settings again");
        }
    });
    Ok(())
}

/// Sets what differs between `applied` and `wanted`, so that a change made through the admin API stays unless
/// the file changes that same setting. Returns `applied` with the changes that took effect.
fn apply_changes(cache: &Cache, mut applied: Settings, wanted: &Settings) -> Settings {
    let mut changes = wanted.list();
    changes.retain(|new| applied.get(new.name).is_ok_and(|old| old != new.value));
    // Some settings bound others, as the disk levels do, so one may be accepted only after another.
    loop {
        let mut errors = Vec::new();
        let before = changes.len();
        changes.retain(|new| {
            match cache.set(new.name, &new.value).and_then(|()| applied.set(new.name, &new.value)) {
                Ok(()) => {
                    info!(setting = new.name, to = new.value, "changed a setting");
                    false
                }
                Err(error) => {
                    errors.push(error);
                    true
                }
            }
        });
        if changes.len() == before {
            errors.iter().for_each(|error| warn!(%error, "cannot change a setting"));
            return applied;
        }
    }
}
