//! `AND`, `OR` and `CASE`.

use datafusion::error::Result;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::compare;
use super::kernels::numbers::OPAQUE;
use super::scope::{Scope, null};

/// A condition that the optimizer can turn into `subject IN (...)` or `subject NOT IN (...)`.
#[derive(PartialEq)]
struct ListTest<'a> {
    subject: &'a Expr,
    is_negated: bool,
}

impl<'a> ListTest<'a> {
    fn of(condition: &'a Expr) -> Option<Self> {
        match condition {
            Expr::InList(list) => Some(Self { subject: &list.expr, is_negated: list.negated }),
            Expr::Not(inner) => Self::of(inner).map(|test| Self { is_negated: !test.is_negated, ..test }),
            // The last operand stands for a chain, which is not walked.
            Expr::BinaryExpr(chain) if matches!(chain.op, Operator::Or | Operator::And) => {
                let is_negated = chain.op == Operator::And;
                let equality = if is_negated { Operator::NotEq } else { Operator::Eq };
                match &*chain.right {
                    Expr::BinaryExpr(last) if last.op == equality => {
                        Some(Self { subject: &last.left, is_negated })
                    }
                    last => Self::of(last).filter(|test| test.is_negated == is_negated),
                }
            }
            _ => None,
        }
    }
}

/// The optimizer intersects two lists for one subject. If nothing is left, it forgets that the subject may be NULL.
pub(super) fn connect(scope: &Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let left = scope.condition(left)?;
    let right = scope.condition(right)?;
    let would_intersect = ListTest::of(&right).is_some_and(|second| {
        let is_union = |first: &ListTest| *first == second && first.is_negated == (op == Operator::And);
        ListTest::of(&left).is_some_and(|first| first.subject == second.subject && !is_union(&first))
    });
    Ok(binary_expr(left, op, if would_intersect { OPAQUE.call(vec![right]) } else { right }))
}

pub(super) fn case(scope: &Scope, case: Case) -> Result<Expr> {
    let (mut tests, mut results): (Vec<_>, Vec<_>) =
        case.when_then_expr.into_iter().map(|(test, result)| (*test, *result)).unzip();
    results.push(case.else_expr.map_or_else(null, |otherwise| *otherwise));
    let mut results = scope.unify(results)?;
    let otherwise = results.pop().map(Box::new);
    let operand = match case.expr {
        Some(operand) => {
            tests.push(*operand);
            tests = compare::all_comparable(scope, tests, Operator::Eq)?;
            tests.pop().map(Box::new)
        }
        None => {
            tests = tests.into_iter().map(|test| scope.condition(test)).collect::<Result<_>>()?;
            None
        }
    };
    let branches = tests.into_iter().zip(results).map(|(test, result)| (Box::new(test), Box::new(result)));
    Ok(Expr::Case(Case::new(operand, branches.collect(), otherwise)))
}

pub(super) fn if_else(scope: &Scope, test: Expr, result: Expr, otherwise: Expr) -> Result<Expr> {
    case(scope, Case::new(None, vec![(Box::new(test), Box::new(result))], Some(Box::new(otherwise))))
}
