//! The aggregate and window functions whose results in DataFusion would differ, or be wrong.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::sqrt;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, WindowFunctionDefinition, lit};

use super::arithmetic::{self, Domain, domain, quotient_scale, to_decimal};
use super::kernels::numbers::{CHECK_DIGITS, DECIMAL_DIVIDE, FROM_SORT_KEY, TO_SORT_KEY, WIDEN};
use super::kernels::{moving, sum};
use super::logic::if_else;
use super::scope::{Scope, null};
use super::types::{Digits, Family, MAX_DIGITS};
use crate::error::refuse;

/// DataFusion's sum leaves this many digits of room, which is enough for ten billion rows of the largest value.
const DIGITS_OF_ROOM: u8 = 10;

/// A call of an aggregate function with one argument.
struct Call {
    /// With its `DISTINCT`, `FILTER` and `OVER`.
    whole: Expr,
    function: Arc<AggregateUDF>,
    argument: Expr,
    is_distinct: bool,
    is_window: bool,
    /// Rows also leave its window.
    is_moving: bool,
}

impl Call {
    fn of(expr: &Expr) -> Option<Self> {
        let (function, args, is_distinct, frame) = match expr {
            Expr::Alias(alias) => return Self::of(&alias.expr),
            Expr::AggregateFunction(call) => (&call.func, &call.params.args, call.params.distinct, None),
            Expr::WindowFunction(call) => {
                let WindowFunctionDefinition::AggregateUDF(function) = &call.fun else { return None };
                (function, &call.params.args, call.params.distinct, Some(&call.params.window_frame))
            }
            _ => return None,
        };
        let [argument] = args.as_slice() else { return None };
        Some(Self {
            whole: expr.clone(),
            function: Arc::clone(function),
            argument: argument.clone(),
            is_distinct,
            is_window: frame.is_some(),
            is_moving: frame.is_some_and(|frame| !frame.start_bound.is_unbounded()),
        })
    }

    /// Another function of another argument, over the same rows.
    fn with(&self, function: Arc<AggregateUDF>, argument: Expr) -> Expr {
        let mut expr = self.whole.clone();
        match &mut expr {
            Expr::AggregateFunction(call) => {
                call.func = function;
                call.params.args = vec![argument];
            }
            Expr::WindowFunction(call) => {
                call.fun = WindowFunctionDefinition::AggregateUDF(function);
                call.params.args = vec![argument];
            }
            _ => {}
        }
        expr
    }
}

pub(super) fn plan(scope: &Scope, expr: Expr) -> Result<Expr> {
    if let Expr::WindowFunction(call) = &expr {
        match call.fun.name() {
            "lag" | "lead" => return with_one_type(scope, call.as_ref().clone()),
            name @ ("corr" | "covar_pop" | "covar_samp")
                if !call.params.window_frame.start_bound.is_unbounded() =>
            {
                refuse!("{name} needs a window that starts at UNBOUNDED PRECEDING")
            }
            _ => {}
        }
    }
    let Some(call) = Call::of(&expr) else { return Ok(expr) };
    match call.function.name() {
        _ if scope.family(&call.argument)? == Family::Interval => Ok(expr),
        "sum" => total(scope, &call),
        "avg" => average(scope, &call),
        "min" | "max" => extreme(scope, &call),
        "var" if call.is_moving => moving_variance(scope, &call, 1),
        "var_pop" if call.is_moving => moving_variance(scope, &call, 0),
        "stddev" if call.is_moving => Ok(sqrt(moving_variance(scope, &call, 1)?)),
        "stddev_pop" if call.is_moving => Ok(sqrt(moving_variance(scope, &call, 0)?)),
        _ => Ok(expr),
    }
}

/// DataFusion would cut the default of `lag` or `lead` down to the type of the values.
fn with_one_type(scope: &Scope, mut call: WindowFunction) -> Result<Expr> {
    if let [value, _, default] = &mut call.params.args[..]
        && scope.family(value)?.is_number()
        && scope.family(default)?.is_number()
        && let [common_value, common_default] = &scope.unify(vec![value.clone(), default.clone()])?[..]
    {
        *value = common_value.clone();
        *default = scope.constant(common_default).map_or_else(|| common_default.clone(), lit);
    }
    Ok(call.into())
}

fn extreme(scope: &Scope, call: &Call) -> Result<Expr> {
    let data_type = scope.type_of(&call.argument)?;
    let mut extreme = call.whole.clone();
    // For groups, DataFusion's result depends on where a NaN comes, and is never infinite.
    if data_type.is_floating() {
        let key = TO_SORT_KEY.call(vec![scope.coerce(call.argument.clone(), &DataType::Float64)?]);
        extreme = FROM_SORT_KEY.call_as(vec![call.with(Arc::clone(&call.function), key)], &data_type)?;
    }
    // DataFusion repeats an earlier window's result for one that holds only NULLs.
    if call.is_moving {
        let has_values = call.with(count_udaf(), call.argument.clone()).gt(lit(0i64));
        extreme = if_else(scope, has_values, extreme, null())?;
    }
    Ok(extreme)
}

/// A sample's variance divides by one less than the count, and the population's by the count.
fn moving_variance(scope: &Scope, call: &Call, count_less: i64) -> Result<Expr> {
    let values = doubles(scope, call)?;
    let divisor = call.with(count_udaf(), values.clone()) - lit(count_less);
    arithmetic::binary(scope, call.with(moving::squares(), values), Operator::Divide, divisor)
}

fn doubles(scope: &Scope, call: &Call) -> Result<Expr> {
    let values = scope.coerce(call.argument.clone(), &DataType::Float64)?;
    if call.is_distinct { scope.key(values) } else { Ok(values) }
}

fn total(scope: &Scope, call: &Call) -> Result<Expr> {
    match domain(scope, &call.argument)? {
        Domain::Integer => {
            let wide = WIDEN.call(vec![scope.coerce(call.argument.clone(), &DataType::Int64)?]);
            scope.coerce(call.with(sum_udaf(), wide), &DataType::Int64)
        }
        Domain::Decimal => decimal_total(scope, call),
        Domain::Double if call.is_moving && !call.is_distinct => {
            Ok(call.with(moving::sum(), doubles(scope, call)?))
        }
        Domain::Double => Ok(call.with(sum_udaf(), doubles(scope, call)?)),
    }
}

fn decimal_total(scope: &Scope, call: &Call) -> Result<Expr> {
    let (values, digits) = to_decimal(scope, call.argument.clone())?;
    if digits.total() + DIGITS_OF_ROOM <= MAX_DIGITS {
        Ok(call.with(sum_udaf(), values))
    } else if call.is_distinct || call.is_window {
        let wide = scope.coerce(values, &DataType::Decimal256(2 * MAX_DIGITS, digits.scale as i8))?;
        scope.coerce(call.with(sum_udaf(), wide), &DataType::Decimal128(MAX_DIGITS, digits.scale as i8))
    } else {
        Ok(CHECK_DIGITS.call(vec![call.with(sum::udaf(), values)]))
    }
}

fn average(scope: &Scope, call: &Call) -> Result<Expr> {
    let count = call.with(count_udaf(), call.argument.clone());
    match (domain(scope, &call.argument)?, scope.digits(&call.argument)?) {
        (Domain::Decimal, Some(digits)) => {
            let operands = vec![decimal_total(scope, call)?, WIDEN.call(vec![count])];
            DECIMAL_DIVIDE
                .call_as(operands, &Digits { scale: quotient_scale(digits.scale), ..digits }.decimal())
        }
        // Large integers that differ may be one double.
        (Domain::Integer, _) if call.is_moving || call.is_distinct => {
            let wide = WIDEN.call(vec![scope.coerce(call.argument.clone(), &DataType::Int64)?]);
            let total = scope.coerce(call.with(sum_udaf(), wide), &DataType::Float64)?;
            arithmetic::binary(scope, total, Operator::Divide, count)
        }
        _ if call.is_moving && !call.is_distinct => {
            let values = doubles(scope, call)?;
            let count = call.with(count_udaf(), values.clone());
            arithmetic::binary(scope, call.with(moving::sum(), values), Operator::Divide, count)
        }
        _ => Ok(call.with(avg_udaf(), doubles(scope, call)?)),
    }
}
