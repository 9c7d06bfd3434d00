//! Functions that choose among their arguments.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::{coalesce, greatest, least};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator, lit};

use super::{MANY, Rewrite, rewrite};
use crate::dialect::compare::{self, any_of};
use crate::dialect::logic::{self, if_else};
use crate::dialect::scope::{Scope, null};
use crate::dialect::types::Family;

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("if", 3..=3, |scope, mut args| if_else(scope, args.next(), args.next(), args.next())),
    rewrite("coalesce", 1..=MANY, |scope, args| {
        let mut values = scope.unify(args.rest())?;
        Ok(if scope.family(&values[0])? == Family::Null { values.remove(0) } else { coalesce(values) })
    }),
    rewrite("nvl2", 3..=3, |scope, mut args| {
        if_else(scope, args.next().is_not_null(), args.next(), args.next())
    }),
    rewrite("nullif", 2..=2, |scope, mut args| {
        let value = args.next();
        if_else(scope, compare::binary(scope, value.clone(), Operator::Eq, args.next())?, null(), value)
    }),
    rewrite("isnull", 1..=1, |_, mut args| Ok(args.next().is_null())),
    rewrite("isnotnull", 1..=1, |_, mut args| Ok(args.next().is_not_null())),
    rewrite("greatest", 1..=MANY, |scope, args| extreme(scope, args.rest(), greatest)),
    rewrite("least", 1..=MANY, |scope, args| extreme(scope, args.rest(), least)),
    rewrite("elt", 2..=MANY, |scope, mut args| {
        let index = scope.coerce(args.next(), &DataType::Int64)?;
        let branches =
            (1i64..).zip(args.rest()).map(|(position, value)| (Box::new(lit(position)), Box::new(value)));
        logic::case(scope, Case::new(Some(Box::new(index)), branches.collect(), None))
    }),
    rewrite("field", 2..=MANY, |scope, mut args| {
        let value = args.next();
        let branches = args
            .rest()
            .into_iter()
            .zip(1i64..)
            .map(|(item, position)| (Box::new(item), Box::new(lit(position))));
        logic::case(scope, Case::new(Some(Box::new(value)), branches.collect(), Some(Box::new(lit(0i64)))))
    }),
];

/// NULL if any value is. DataFusion's functions skip NULLs.
fn extreme(scope: &Scope, values: Vec<Expr>, choose: fn(Vec<Expr>) -> Expr) -> Result<Expr> {
    let values = scope.unify(compare::all_comparable(scope, values, Operator::Lt)?)?;
    if scope.family(&values[0])? == Family::Null {
        return Ok(null());
    }
    if_else(scope, any_of(values.iter().cloned().map(Expr::is_null).collect()), null(), choose(values))
}
