//! The grammar of queries: sqlparser's generic one, with MySQL's operators and their precedence.
//!
//! Clauses that DataFusion would parse and then ignore, such as `PREWHERE`, are left out, so they are syntax errors.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Ident, Interval, ObjectName, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

/// sqlparser has one precedence for `^` and the shifts. MySQL puts the shifts between `+` and `&`.
const SHIFT_PRECEDENCE: u8 = 25;
const PREFIX_PRECEDENCE: u8 = 46;

#[derive(Debug)]
pub(super) struct Grammar;

macro_rules! enable {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    enable!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_asc_desc_in_column_definition,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_data_type_signed_suffix,
        supports_dictionary_syntax,
        supports_empty_projections,
        supports_extract_comma_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_named_fn_args_with_assignment_operator,
        supports_parens_around_table_factor,
        supports_pipe_operator,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_literal_concatenation,
        supports_struct_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Xor => GenericDialect.prec_value(Precedence::Or) + 1,
            Precedence::Caret => PREFIX_PRECEDENCE - 1,
            Precedence::Like | Precedence::Is => GenericDialect.prec_value(Precedence::Eq),
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match &parser.peek_token_ref().token {
            Token::ShiftLeft | Token::ShiftRight => SHIFT_PRECEDENCE,
            Token::Overlap => self.prec_value(Precedence::And),
            Token::Word(word) if word.keyword == Keyword::MOD => self.prec_value(Precedence::MulDivModOp),
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let op = match &parser.peek_token_ref().token {
            Token::ExclamationMark => UnaryOperator::BangNot,
            Token::Tilde => UnaryOperator::BitwiseNot,
            Token::Word(word) if word.keyword == Keyword::INTERVAL => {
                let is_text = matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_));
                return (!is_text).then(|| interval(parser));
            }
            // sqlparser takes these only without parentheses.
            Token::Word(word)
                if matches!(word.keyword, Keyword::USER | Keyword::CURRENT_USER)
                    && parser.peek_nth_token_ref(1).token == Token::LParen =>
            {
                let name = ObjectName::from(Ident::new(&word.value));
                parser.advance_token();
                return Some(parser.parse_function(name));
            }
            Token::Word(word) if word.keyword == Keyword::BINARY => return Some(binary_cast(parser)),
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(PREFIX_PRECEDENCE).map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let binary = |op| move |left, right| Expr::BinaryOp { left, op, right };
        let combine: Box<dyn FnOnce(Box<Expr>, Box<Expr>) -> Expr> = if parser.parse_keyword(Keyword::DIV) {
            Box::new(binary(BinaryOperator::MyIntegerDivide))
        } else if parser.parse_keyword(Keyword::MOD) {
            Box::new(binary(BinaryOperator::Modulo))
        } else if parser.consume_token(&Token::Overlap) {
            Box::new(binary(BinaryOperator::And))
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            // sqlparser would take a following `AND ...` into the right operand.
            Box::new(Expr::IsDistinctFrom)
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Box::new(Expr::IsNotDistinctFrom)
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| combine(Box::new(left.clone()), Box::new(right))))
    }
}

/// `BINARY operand`.
fn binary_cast(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    let expr = Box::new(parser.parse_subexpr(PREFIX_PRECEDENCE)?);
    Ok(Expr::Cast {
        kind: CastKind::Cast,
        expr,
        data_type: DataType::Binary(None),
        array: false,
        format: None,
    })
}

/// `INTERVAL expression unit`.
fn interval(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    Ok(Expr::Interval(Interval {
        value: Box::new(parser.parse_expr()?),
        leading_field: Some(parser.parse_date_time_field()?),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}
