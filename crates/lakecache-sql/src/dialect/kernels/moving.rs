//! Sums of doubles over a moving window.
//!
//! DataFusion subtracts the values that leave a window, so a NaN or a huge value spoils all later rows. These
//! accumulators keep the window as a queue of two stacks, and only ever add.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

pub(in crate::dialect) fn sum() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| udaf("mysql_moving_sum", |all| all.total));
    Arc::clone(&SUM)
}

/// The sum of the squared distances from the mean, of which variances are made.
pub(in crate::dialect) fn squares() -> Arc<AggregateUDF> {
    static SQUARES: LazyLock<Arc<AggregateUDF>> =
        LazyLock::new(|| udaf("mysql_moving_squares", |all| all.squares));
    Arc::clone(&SQUARES)
}

fn udaf(name: &str, result: fn(Summary) -> f64) -> Arc<AggregateUDF> {
    let start =
        move || Window { result, newer: Vec::new(), all_newer: Summary::default(), older: Vec::new() };
    Arc::new(create_udaf(
        name,
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(start()))),
        Arc::new(vec![DataType::Float64]),
    ))
}

#[derive(Debug, Clone, Copy, Default)]
struct Summary {
    count: f64,
    total: f64,
    squares: f64,
}

impl Summary {
    fn of(value: f64) -> Self {
        Self { count: 1.0, total: value, squares: 0.0 }
    }

    fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let gap = self.total / self.count - other.total / other.count;
        let squares = self.squares + other.squares + gap * gap * self.count * other.count / count;
        Self { count, total: self.total + other.total, squares }
    }
}

#[derive(Debug)]
struct Window {
    result: fn(Summary) -> f64,
    newer: Vec<f64>,
    all_newer: Summary,
    /// The oldest value is last. Each entry covers one value and all before it in this stack.
    older: Vec<Summary>,
}

impl Accumulator for Window {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.all_newer = self.all_newer.merge(Summary::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() - values[0].null_count() {
            if self.older.is_empty() {
                let mut summary = Summary::default();
                for value in self.newer.drain(..).rev() {
                    summary = summary.merge(Summary::of(value));
                    self.older.push(summary);
                }
                self.all_newer = Summary::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().copied().unwrap_or_default().merge(self.all_newer);
        Ok(ScalarValue::Float64((all.count > 0.0).then(|| (self.result)(all))))
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a moving window is not computed in parts")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a moving window is not computed in parts")
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self.newer.capacity() * size_of::<f64>()
            + self.older.capacity() * size_of::<Summary>()
    }
}
