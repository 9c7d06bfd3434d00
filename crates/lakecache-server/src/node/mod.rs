//! What both programs do to become a node: secrets, logging and signals.

mod process;
mod secret;

pub use process::{StopSignal, init_logging, prepare_process};
pub use secret::secret;
