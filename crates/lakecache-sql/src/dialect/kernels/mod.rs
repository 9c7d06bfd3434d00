//! The functions that run where DataFusion's own would mean something else.
//!
//! The planner has already converted a kernel's arguments to the types that it expects. The optimizer knows nothing
//! of a kernel, so it draws no conclusion about the order or range of its values.

pub(super) mod convert;
pub(super) mod moving;
pub(super) mod numbers;
pub(super) mod rows;
pub(super) mod sum;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use rows::RowFunction;

/// Keeps our names apart from DataFusion's and from those of a caller's functions.
const PREFIX: &str = "mysql_";

pub(crate) fn is_kernel(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// All but the row functions.
pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    convert::KERNELS.iter().chain(numbers::KERNELS).map(|kernel| udf(kernel.name, Body::Arrays(kernel)))
}

/// A function of whole arrays.
#[derive(Debug)]
pub(super) struct Kernel {
    name: &'static str,
    returns: Returns,
    run: fn(&Batch) -> Result<ArrayRef>,
}

#[derive(Debug)]
enum Returns {
    Always(DataType),
    FirstArgument,
    /// The last argument is a NULL of the result's type.
    LastArgument,
}

impl Kernel {
    pub fn call(&'static self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(udf(self.name, Body::Arrays(self)), args))
    }

    /// For a kernel whose caller chooses the type of the result.
    pub fn call_as(&'static self, mut args: Vec<Expr>, result: &DataType) -> Result<Expr> {
        args.push(Expr::Literal(ScalarValue::try_new_null(result)?, None));
        Ok(self.call(args))
    }

    /// The arguments of `expr`, if it is a call of this kernel.
    pub fn arguments_of<'a>(&self, expr: &'a Expr) -> Option<&'a [Expr]> {
        match expr {
            Expr::ScalarFunction(call) if call.name().strip_prefix(PREFIX) == Some(self.name) => {
                Some(&call.args)
            }
            _ => None,
        }
    }
}

/// One batch of a kernel's arguments.
struct Batch<'a> {
    args: &'a [ColumnarValue],
    rows: usize,
    result: &'a DataType,
    options: &'a ConfigOptions,
}

impl Batch<'_> {
    fn array(&self, index: usize) -> Result<ArrayRef> {
        self.args[index].to_array(self.rows)
    }
}

#[derive(Debug, Clone, Copy)]
enum Body {
    Arrays(&'static Kernel),
    Rows(&'static RowFunction),
}

#[derive(Debug)]
struct Udf {
    name: String,
    body: Body,
}

fn udf(name: &str, body: Body) -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(Udf { name: format!("{PREFIX}{name}"), body }))
}

/// The type of a kernel's result, or the argument that has it. This spares a walk over all of a call's arguments.
pub(super) enum ResultType<'a> {
    Known(DataType),
    Like(&'a Expr),
}

pub(super) fn result_type(call: &ScalarFunction) -> Option<ResultType<'_>> {
    match call.func.inner().downcast_ref::<Udf>()?.body {
        Body::Rows(function) => Some(ResultType::Known(function.returns.data_type())),
        Body::Arrays(kernel) => match &kernel.returns {
            Returns::Always(data_type) => Some(ResultType::Known(data_type.clone())),
            Returns::FirstArgument => call.args.first().map(ResultType::Like),
            Returns::LastArgument => call.args.last().map(ResultType::Like),
        },
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        static VOLATILE: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Volatile));
        if matches!(self.body, Body::Arrays(kernel) if kernel.name == numbers::PINNED.name) {
            &VOLATILE
        } else {
            &ANY
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let data_type = match self.body {
            Body::Rows(function) => return Ok(function.returns.data_type()),
            Body::Arrays(kernel) => match &kernel.returns {
                Returns::Always(data_type) => Some(data_type),
                Returns::FirstArgument => arguments.first(),
                Returns::LastArgument => arguments.last(),
            },
        };
        data_type.cloned().ok_or_else(|| internal_datafusion_err!("{} has no arguments", self.name))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer puts an untyped NULL in the place of an aggregate to learn its value for no rows.
        if call.args.iter().any(|arg| arg.data_type() == DataType::Null) {
            return ScalarValue::try_new_null(call.return_field.data_type()).map(ColumnarValue::Scalar);
        }
        let is_constant = call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let batch = Batch {
            args: &call.args,
            rows: if is_constant { 1 } else { call.number_rows },
            result: call.return_field.data_type(),
            options: &call.config_options,
        };
        let values = match self.body {
            Body::Arrays(kernel) => (kernel.run)(&batch)?,
            Body::Rows(function) => function.run(&batch)?,
        };
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }

    /// Lets the optimizer turn `date(t) = '2025-01-31'` into a range of `t`, by which scans can prune.
    fn preimage(&self, args: &[Expr], result: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        if matches!(self.body, Body::Arrays(kernel) if kernel.name == convert::CAST.name)
            && let Expr::Literal(day, _) = result
            && let Some(range) =
                convert::timestamps_of_day(day, &context.get_data_type(&args[0])?, context.config_options())
        {
            return Ok(PreimageResult::Range { expr: args[0].clone(), interval: Box::new(range) });
        }
        Ok(PreimageResult::None)
    }

    /// A conversion becomes DataFusion's cast where it can, so that scans can prune by it. That happens this late
    /// because DataFusion names a cast after its input, and the planner needs distinct names.
    fn simplify(&self, mut args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if matches!(self.body, Body::Arrays(kernel) if convert::KERNELS.iter().any(|own| own.name == kernel.name))
        {
            let from = context.get_data_type(&args[0])?;
            let to = context.get_data_type(&args[1])?;
            if convert::is_plain_cast(&from, &to) {
                let value = args.swap_remove(0);
                let cast = if from == to { value } else { datafusion::logical_expr::cast(value, to) };
                return Ok(ExprSimplifyResult::Simplified(cast));
            }
        }
        Ok(ExprSimplifyResult::Original(args))
    }
}
