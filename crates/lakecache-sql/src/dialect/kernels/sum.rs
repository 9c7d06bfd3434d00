//! `sum` for the two cases in which DataFusion's is wrong: wide decimals, which it lets wrap around, and doubles in
//! a moving window, from which it subtracts the values that leave.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type};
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
        Ok(match arguments {
            [DataType::Decimal128(_, scale)] => DataType::Decimal128(MAX_DIGITS, *scale),
            _ => DataType::Float64,
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match args.return_type() {
            &DataType::Decimal128(_, scale) => Box::new(DecimalSum { total: None, scale }),
            _ => Box::new(MovingSum::default()),
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        args.return_type().is_decimal()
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

/// A queue of two stacks, so that a NaN or a huge value leaves no trace once it is out of the window.
#[derive(Debug, Default)]
struct MovingSum {
    newer: Vec<f64>,
    newer_total: f64,
    /// The oldest value is last. Each entry is the sum of a value and all before it in this stack.
    older_totals: Vec<f64>,
}

impl Accumulator for MovingSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_total += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() - values[0].null_count() {
            if self.older_totals.is_empty() {
                let mut total = 0.0;
                for value in self.newer.drain(..).rev() {
                    total += value;
                    self.older_totals.push(total);
                }
                self.newer_total = 0.0;
            }
            self.older_totals.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let is_empty = self.newer.is_empty() && self.older_totals.is_empty();
        let total = self.older_totals.last().unwrap_or(&0.0) + self.newer_total;
        Ok(ScalarValue::Float64((!is_empty).then_some(total)))
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a moving sum is not computed in parts")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a moving sum is not computed in parts")
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.newer.capacity() + self.older_totals.capacity()) * size_of::<f64>()
    }
}
