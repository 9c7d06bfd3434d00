//! The syntax that is planned as calls.

use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::{Expr, Operator, lit};

use super::{MANY, Rewrite, rewrite};
use crate::dialect::scope::null;
use crate::dialect::types::type_name;
use crate::dialect::{compare, logic};
use crate::error::refuse;

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("CONDITION", 1..=1, |scope, mut args| scope.condition(args.next())),
    rewrite("KEY", 1..=1, |scope, mut args| scope.key(args.next())),
    rewrite("CAST", 2..=2, |scope, mut args| scope.cast(args.next(), &scope.type_of(&args.next())?)),
    rewrite("LITERAL", 2..=2, |scope, mut args| {
        let text = args.next();
        let data_type = scope.type_of(&args.next())?;
        let value = scope.cast(text.clone(), &data_type)?;
        if scope.constant(&value).as_ref().is_some_and(ScalarValue::is_null) {
            refuse!(
                "'{}' is no valid {}",
                scope.constant_text(&text).unwrap_or_default(),
                type_name(&data_type)
            );
        }
        Ok(value)
    }),
    rewrite("BETWEEN", 3..=3, |scope, mut args| {
        let value = args.next();
        let is_above = compare::binary(scope, value.clone(), Operator::GtEq, args.next())?;
        Ok(is_above.and(compare::binary(scope, value, Operator::LtEq, args.next())?))
    }),
    rewrite("IN", 1..=MANY, |scope, mut args| compare::in_list(scope, args.next(), args.rest())),
    rewrite("OR", 0..=MANY, |_, args| Ok(compare::any_of(args.rest()))),
    // What `count(DISTINCT a, b)` counts: the rows in which neither is NULL.
    rewrite("DISTINCT", 1..=MANY, |scope, args| {
        let mut keys =
            args.rest().into_iter().map(|value| scope.key(value)).collect::<Result<Vec<_>, _>>()?;
        if keys.len() == 1 {
            return Ok(keys.remove(0));
        }
        let has_null = keys.iter().cloned().map(Expr::is_null).fold(lit(false), Expr::or);
        logic::if_else(scope, has_null, null(), r#struct(keys))
    }),
];
