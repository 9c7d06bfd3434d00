//! `sum` of wide decimals, which DataFusion's lets wrap around.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::dialect::types::MAX_DIGITS;

/// A decimal sum keeps this value once it has overflowed. It has 39 digits, so `CHECK_DIGITS` refuses it.
const OVERFLOWED: i128 = i128::MIN;

pub(in crate::dialect) fn udaf() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
        Arc::new(AggregateUDF::new_from_impl(Sum(Signature::any(1, Volatility::Immutable))))
    });
    Arc::clone(&SUM)
}

fn add(total: i128, value: i128) -> i128 {
    match total.checked_add(value) {
        Some(sum) if total != OVERFLOWED && value != OVERFLOWED => sum,
        _ => OVERFLOWED,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum(Signature);

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        "mysql_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [DataType::Decimal128(_, scale)] => Ok(DataType::Decimal128(MAX_DIGITS, *scale)),
            _ => internal_err!("this sum takes one decimal"),
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let &DataType::Decimal128(_, scale) = args.return_type() else {
            return internal_err!("this sum is a decimal");
        };
        Ok(Box::new(DecimalSum { total: None, scale }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let update = |total: &mut i128, value| *total = add(*total, value);
        Ok(Box::new(PrimitiveGroupsAccumulator::<Decimal128Type, _>::new(args.return_type(), update)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Debug)]
struct DecimalSum {
    total: Option<i128>,
    scale: i8,
}

impl Accumulator for DecimalSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Decimal128Type>();
        self.total = self.total.into_iter().chain(values.iter().flatten()).reduce(add);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Decimal128(self.total, MAX_DIGITS, self.scale))
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
