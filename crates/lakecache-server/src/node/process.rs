//! Set-up that belongs to the whole process.

use std::io::{self, IsTerminal};

use lakecache::{Error, ErrorKind, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

/// Chooses the TLS back end, and allows as many open files as the system will.
pub fn prepare_process() {
    // Both errors are harmless: a provider is already installed, or the limit cannot be raised.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but it is the back end that all our crates share"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Sends logs to standard error. `LAKECACHE_LOG` overrides `level`, which applies to our own crates,
/// and `LAKECACHE_LOG_FORMAT` is `text` or `json`.
pub fn init_logging(level: &str) -> Result<()> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidSetting, message);
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let wanted = variable("LAKECACHE_LOG").unwrap_or_else(|| level.to_owned());
    let directives = match wanted.parse::<tracing::level_filters::LevelFilter>() {
        // Other crates' debug logs can hold request headers, so a plain level does not turn them on.
        Ok(level) => format!("{},lakecache={level}", level.min(tracing::Level::WARN.into())),
        Err(_) if wanted.contains('=') => wanted,
        Err(_) => {
            return Err(invalid(format!(
                "LAKECACHE_LOG cannot be {wanted:?}: expected off, error, warn, info, debug, trace or TARGET=LEVEL,..."
            )));
        }
    };
    let filter =
        EnvFilter::try_new(directives).map_err(|error| invalid(format!("LAKECACHE_LOG: {error}")))?;
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    let colour = io::stderr().is_terminal() && variable("NO_COLOR").is_none();
    let installed = match variable("LAKECACHE_LOG_FORMAT")
        .map(|format| format.to_ascii_lowercase())
        .as_deref()
    {
        None | Some("text") => logs.with_target(false).with_ansi(colour).try_init(),
        Some("json") => logs.json().flatten_event(true).try_init(),
        Some(other) => {
            return Err(invalid(format!("LAKECACHE_LOG_FORMAT cannot be {other:?}: expected text or json")));
        }
    };
    installed.map_err(|error| Error::new(ErrorKind::Unsupported, format!("cannot set up logging: {error}")))
}
