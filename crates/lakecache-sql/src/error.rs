//! Errors are DataFusion's. This module makes them, and words them for people.

use std::error::Error;

use datafusion::error::DataFusionError;
use lakecache::ErrorKind;

pub(crate) fn external(error: impl Into<Box<dyn Error + Send + Sync>>) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// Returns early with an error whose whole text is the formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(datafusion::error::DataFusionError::Plan(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// What the cache said, if it is among the causes.
pub(crate) fn cache_error_kind(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    std::iter::successors(Some(error), |&error| error.source())
        .find_map(|error| error.downcast_ref::<lakecache::Error>().map(lakecache::Error::kind))
}

/// The error's text without the names of DataFusion's layers.
pub(crate) fn describe(error: &DataFusionError) -> String {
    use datafusion::parquet::errors::ParquetError;
    use datafusion::sql::sqlparser::parser::ParserError;
    match error {
        DataFusionError::Plan(text) | DataFusionError::Execution(text) => text.clone(),
        DataFusionError::Context(context, cause) => format!("{context}: {}", describe(cause)),
        DataFusionError::Diagnostic(_, cause) => describe(cause),
        DataFusionError::Shared(cause) => describe(cause),
        DataFusionError::Collection(causes) if !causes.is_empty() => describe(&causes[0]),
        DataFusionError::External(cause) => cause.to_string(),
        DataFusionError::ParquetError(cause) => match &**cause {
            ParquetError::External(cause) => cause.to_string(),
            other => other.to_string(),
        },
        DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                format!("syntax error: {text}")
            }
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply".to_owned(),
        },
        other => other.strip_backtrace(),
    }
}

/// Libraries panic on some damaged files. That ends the statement, and nothing else.
pub(crate) fn from_panic(panic: Box<dyn std::any::Any + Send>) -> DataFusionError {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    DataFusionError::Execution(format!("internal failure: {}", text.unwrap_or("a panic")))
}

/// An error and its causes in one line, for libraries whose outermost error says little.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
