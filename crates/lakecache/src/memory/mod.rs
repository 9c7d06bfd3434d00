//! The memory tier.

mod ledger;

pub(crate) use ledger::{Charge, Ledger};
