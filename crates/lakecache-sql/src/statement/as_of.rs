//! `t [FOR] VERSION AS OF 5` and `t [FOR] TIMESTAMP AS OF '...'`.
//!
//! The parser has such clauses only in dialects that reserve `AT`, `BEFORE` and `CHANGES`. So they are rewritten as
//! an argument of the table, `t('VERSION AS OF', 5)`, which the planner takes off again.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, TableFunctionArgs};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::text::is_blank;
use crate::error::refuse;

const VERSION: &str = "VERSION AS OF";
const TIMESTAMP: &str = "TIMESTAMP AS OF";

/// The clause, with its number or string.
pub(crate) enum AsOfClause {
    Version(String),
    Timestamp(String),
}

pub(super) fn rewrite(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let plain: Vec<_> = (0..tokens.len()).filter(|&position| !is_blank(&tokens[position])).collect();
    let token = |index: usize| plain.get(index).map_or(&Token::EOF, |&position| &tokens[position].token);
    let is = |index: usize, word: &str| matches!(token(index), Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word));
    let mut clauses = Vec::new();
    for index in (1..plain.len()).filter(|&index| is(index + 1, "AS") && is(index + 2, "OF")) {
        let kind = match () {
            () if is(index, "VERSION") => VERSION,
            () if is(index, "TIMESTAMP") || is(index, "SYSTEM_TIME") => TIMESTAMP,
            () => continue,
        };
        let has_for = is(index - 1, "FOR");
        let last = index + 3 + usize::from(is(index + 3, "TIMESTAMP") || is(index + 3, "DATE"));
        match token(last) {
            value @ (Token::Number(..) | Token::SingleQuotedString(_)) => {
                let kind = Token::SingleQuotedString(kind.to_owned());
                let arguments = [Token::LParen, kind, Token::Comma, value.clone(), Token::RParen];
                clauses.push((plain[index - usize::from(has_for)]..=plain[last], arguments));
            }
            _ if has_for => refuse!("{kind} takes a number or a string, not an expression"),
            // A column named `version` may have the alias `of`.
            _ => {}
        }
    }
    for (range, arguments) in clauses.into_iter().rev() {
        tokens.splice(range, arguments.map(TokenWithSpan::wrap));
    }
    Ok(())
}

impl AsOfClause {
    /// The clause that these arguments of a table stand for, if any.
    pub fn of(arguments: &TableFunctionArgs) -> Option<Self> {
        let text = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(value))) => {
                Some(value.value.clone().into_string().unwrap_or_else(|| value.to_string()))
            }
            _ => None,
        };
        let [kind, value] = &arguments.args[..] else { return None };
        match text(kind)?.as_str() {
            VERSION => text(value).map(Self::Version),
            TIMESTAMP => text(value).map(Self::Timestamp),
            _ => None,
        }
    }
}
