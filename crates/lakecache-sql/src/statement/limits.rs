//! Bounds how deep a statement's syntax tree can be, from its tokens.
//!
//! The parser limits its own recursion only in part, and builds a chain of operators in a loop. The tree is then
//! cloned and dropped recursively, and a stack overflow ends the process, not the statement.

use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::refuse;

const MAX_OPERATORS: usize = 4000;
const MAX_NESTING: usize = 100;
/// Arrow parses the text of a type recursively too.
const MAX_PARENTHESES_IN_TYPE: usize = 1000;

/// The keywords that act as binary or postfix operators, and so can form a long chain.
const CHAINING: [Keyword; 30] = [
    AND,
    APPLY,
    AT,
    COLLATE,
    DIV,
    EXCEPT,
    ILIKE,
    IN,
    INTERSECT,
    IS,
    JOIN,
    LIKE,
    MATCH,
    MATCH_RECOGNIZE,
    MEMBER,
    MINUS,
    MOD,
    NOT,
    NOTNULL,
    OPERATOR,
    OR,
    OVERLAPS,
    PIVOT,
    REGEXP,
    RLIKE,
    SIMILAR,
    STRAIGHT_JOIN,
    UNION,
    UNPIVOT,
    XOR,
];

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { NoKeyword }
}

/// Whether the token ends an operand. Rare kinds count as operators, which errs on the safe side.
fn is_value(token: &Token) -> bool {
    use Token::*;
    matches!(
        token,
        Word(_) | Number(..) | SingleQuotedString(_) | HexStringLiteral(_) | RParen | RBracket | RBrace
    )
}

fn is_operator([earlier, previous]: [&Token; 2], token: &Token) -> bool {
    use Token::*;
    match token {
        Word(word) => CHAINING.contains(&word.keyword),
        Comma | LParen => false,
        Period => !matches!(previous, Word(_)) || *earlier == Period,
        _ if is_value(token) || matches!(previous, Comma | LParen | LBracket) => false,
        // A sign.
        Minus => is_value(previous) || *previous == Mul,
        _ => true,
    }
}

/// Takes the tokens that are not blank.
pub(super) fn check<'a>(tokens: impl Iterator<Item = &'a Token>) -> Result<()> {
    let mut operators = 0;
    let mut brackets = 0usize;
    let mut angles = 0usize;
    let (mut before, mut names_types) = ([&Token::EOF; 2], false);
    for token in tokens {
        let mut is_too_deep = keyword(token) == INTERVAL && keyword(before[1]) == INTERVAL;
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                brackets += 1;
                names_types |=
                    matches!(before[1], Token::Word(word) if word.value.to_lowercase().starts_with("arrow"));
            }
            Token::RParen | Token::RBracket | Token::RBrace => brackets = brackets.saturating_sub(1),
            Token::Lt if matches!(keyword(before[1]), ARRAY | MAP | STRUCT) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            Token::SingleQuotedString(text) if names_types => {
                is_too_deep = text.matches('(').count() > MAX_PARENTHESES_IN_TYPE;
            }
            Token::Word(word) if names_types => {
                is_too_deep |= word.value.matches('(').count() > MAX_PARENTHESES_IN_TYPE;
            }
            _ => {}
        }
        operators += usize::from(is_operator(before, token));
        before = [before[1], token];
        if is_too_deep || brackets + angles > MAX_NESTING {
            refuse!("the statement is nested too deeply");
        } else if operators > MAX_OPERATORS {
            refuse!("the statement has more than {MAX_OPERATORS} operators: use IN lists or VALUES");
        }
    }
    Ok(())
}
