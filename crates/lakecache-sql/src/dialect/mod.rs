//! Gives queries the meaning that they have in StarRocks, or in MySQL where StarRocks' manual is silent.
//!
//! A query passes three steps on its way to DataFusion's optimizer:
//!
//! 1. [`syntax`] rewrites its syntax tree, and marks every expression whose meaning depends on types.
//! 2. DataFusion's planner hands those to [`planner`], innermost first, with their operands planned. Each becomes
//!    DataFusion's own operator where that means the same, and else a call of one of our [`kernels`].
//! 3. [`guards`] and [`same_names`] rewrite the parts of the plan that DataFusion's optimizer would get wrong.
//!
//! None of this changes a `SessionContext`, so a caller's own queries keep DataFusion's meaning.

mod aggregates;
mod arithmetic;
mod calendar;
mod compare;
mod date_format;
mod decimal;
mod functions;
pub(crate) mod guards;
mod kernels;
mod logic;
pub(crate) mod planner;
pub(crate) mod same_names;
mod scope;
mod set_operations;
mod subqueries;
pub(crate) mod syntax;
mod types;

use std::sync::{Arc, LazyLock};

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ScalarUDF;

#[cfg(feature = "program")]
pub(crate) use kernels::convert::convert;
pub(crate) use kernels::is_kernel;
pub(crate) use set_operations::SetOperations;

/// Adds our kernels to `state`. A plan that is sent to another node refers to them by name.
pub(crate) fn register_kernels(state: &mut SessionState) {
    static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
        LazyLock::new(|| kernels::all().chain(functions::kernels()).collect());
    // A session's registry is a map, so adding to it cannot fail.
    for kernel in SCALARS.iter() {
        let _ = state.register_udf(Arc::clone(kernel));
    }
    for kernel in [kernels::sum::udaf(), kernels::moving::sum(), kernels::moving::squares()] {
        let _ = state.register_udaf(kernel);
    }
}
