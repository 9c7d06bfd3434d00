//! Runs statements from scripts, a terminal or standard input.

use std::io::{self, BufRead, IsTerminal, Read};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use datafusion::error::DataFusionError;
use futures::FutureExt;
use rustyline::error::ReadlineError;
use rustyline::history::{DefaultHistory, History};
use rustyline::{Config, DefaultEditor};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::print::{Format, note, print};
use crate::error::{describe, from_panic};
use crate::statement::Script;
use crate::{Output, Session, units};

const MAX_STATEMENT_BYTES: usize = 256 << 20;
const HISTORY_ENTRIES: usize = 1000;
const SIGINT: u8 = 2;
const SIGPIPE: u8 = 13;
const SIGTERM: u8 = 15;

const HELP: &str = "\
A statement ends with ; and may take several lines. Ctrl-C cancels it, and Ctrl-D or `exit` leaves.
  CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://bucket/folder/';
  SHOW TABLES;  DESCRIBE t;  EXPLAIN VERBOSE SELECT ...;  SHOW PROFILE;
  CACHE SELECT a, b FROM t WHERE day = '2025-01-01';
  SHOW VARIABLES LIKE '%cache%';  SELECT * FROM information_schema.be_datacache_metrics;";

#[derive(PartialEq, Eq)]
pub(super) enum Ending {
    Success,
    Failure,
    Signal(u8),
}

enum Outcome {
    Ran,
    Failed,
    Signal(u8),
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Err(SIGINT),
            _ = self.terminate.recv() => Err(SIGTERM),
            done = work => Ok(done),
        }
    }
}

pub(super) struct Shell<'a> {
    session: &'a Session,
    format: Format,
    signals: Signals,
    is_interactive: bool,
}

impl<'a> Shell<'a> {
    pub fn new(session: &'a Session, format: Format) -> Result<Self> {
        Ok(Self { session, format, signals: Signals::listen()?, is_interactive: false })
    }

    async fn run(&mut self, sql: &str) -> Outcome {
        let session = self.session;
        let format = self.format;
        let started = Instant::now();
        let work = async {
            Ok::<_, DataFusionError>(match session.sql(sql).await? {
                Output::Rows(batches) => format!("{} in set", rows(print(format, batches).await? as u64)),
                Output::Done { affected_rows } => format!("OK, {} affected", rows(affected_rows)),
            })
        };
        let work = AssertUnwindSafe(work).catch_unwind().map(|outcome| outcome.map_err(from_panic)?);
        match self.signals.or(work).await {
            Err(number) => return Outcome::Signal(number),
            Ok(Ok(summary)) if self.is_interactive => {
                note(format_args!("{summary} ({})\n", units::time(started.elapsed())))
            }
            Ok(Ok(_)) => {}
            Ok(Err(error)) if is_broken_pipe(&error) => return Outcome::Signal(SIGPIPE),
            Ok(Err(error)) => {
                note(format_args!("error: {}", describe(&error)));
                return Outcome::Failed;
            }
        }
        Outcome::Ran
    }

    /// Stops at the first failure.
    pub async fn run_scripts(&mut self, scripts: &[String]) -> Ending {
        for sql in
            scripts.iter().flat_map(|script| Script::new(script.trim_start_matches('\u{feff}')).statements())
        {
            match self.run(sql).await {
                Outcome::Ran => {}
                Outcome::Failed => return Ending::Failure,
                Outcome::Signal(number) => return Ending::Signal(number),
            }
        }
        Ending::Success
    }

    /// Goes on after a failed statement. Unless the input is a terminal, the exit status then reports it.
    pub async fn read_input(&mut self) -> Result<Ending> {
        self.is_interactive = io::stdin().is_terminal();
        let mut input = if self.is_interactive { Input::terminal()? } else { Input::Stream };
        let mut pending = String::new();
        let mut ending = Ending::Success;
        loop {
            let is_first = pending.is_empty();
            let mut read = tokio::task::spawn_blocking(move || (input.line(is_first), input));
            let line;
            (line, input) = loop {
                match self.signals.or(&mut read).await {
                    Ok(read) => break read?,
                    Err(SIGINT) if self.is_interactive => {}
                    Err(number) => return Ok(Ending::Signal(number)),
                }
            };
            let line = line?;
            match &line {
                Line::Cancelled => pending.clear(),
                Line::Text(text) if is_first && is_command(text, &["exit", "quit", "\\q"]) => {
                    return Ok(ending);
                }
                Line::Text(text) if is_first && is_command(text, &["help", "\\?", "\\h"]) => note(HELP),
                Line::Text(text) if is_first => pending.extend([text.trim_start_matches('\u{feff}'), "\n"]),
                Line::Text(text) => pending.extend([text, "\n"]),
                Line::End => {}
            }
            anyhow::ensure!(
                pending.len() <= MAX_STATEMENT_BYTES,
                "a statement is longer than {MAX_STATEMENT_BYTES} bytes"
            );
            if matches!(&line, Line::Text(text) if !is_first && !text.contains(';')) {
                continue;
            }
            let mut script = Script::new(&pending);
            if matches!(line, Line::End) && !self.is_interactive {
                script.ended.extend(script.rest.take());
            }
            script.ended.iter().for_each(|sql| input.remember(sql));
            for sql in &script.ended {
                match self.run(sql).await {
                    Outcome::Failed if !self.is_interactive => ending = Ending::Failure,
                    Outcome::Ran | Outcome::Failed => {}
                    Outcome::Signal(SIGINT) if self.is_interactive => {
                        note("cancelled");
                        script.rest = None;
                        break;
                    }
                    Outcome::Signal(number) => return Ok(Ending::Signal(number)),
                }
            }
            if matches!(line, Line::End) {
                return Ok(ending);
            }
            // Trailing spaces are kept, since they may be inside an unfinished string.
            pending = script
                .rest
                .map_or(String::new(), |rest| pending[pending.trim_end().len() - rest.len()..].to_owned());
        }
    }
}

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

fn is_command(line: &str, names: &[&str]) -> bool {
    names.iter().any(|name| line.trim().trim_end_matches(';').eq_ignore_ascii_case(name))
}

/// Whether standard output was closed. Errors of other writes are wrapped with their file's name.
fn is_broken_pipe(error: &DataFusionError) -> bool {
    use datafusion::arrow::error::ArrowError;
    match error {
        DataFusionError::IoError(error) => error.kind() == io::ErrorKind::BrokenPipe,
        DataFusionError::ArrowError(error, _) => {
            matches!(&**error, ArrowError::IoError(_, error) if error.kind() == io::ErrorKind::BrokenPipe)
        }
        _ => false,
    }
}

enum Input {
    Terminal { history: Box<DefaultHistory>, file: Option<PathBuf> },
    Stream,
}

enum Line {
    Text(String),
    Cancelled,
    End,
}

fn editor_config() -> rustyline::Result<Config> {
    Ok(Config::builder().max_history_size(HISTORY_ENTRIES)?.behavior(rustyline::Behavior::PreferTerm).build())
}

impl Input {
    fn terminal() -> Result<Self> {
        let mut history = Box::new(DefaultHistory::with_config(&editor_config()?));
        let file = std::env::home_dir().map(|home| home.join(".lakecache_sql_history"));
        if let Some(path) = &file {
            // The file does not exist on first use.
            let _ = history.load(path);
        }
        note(format_args!("lakecache-sql {}. Type help for help.", env!("CARGO_PKG_VERSION")));
        Ok(Self::Terminal { history, file })
    }

    fn line(&mut self, is_first: bool) -> Result<Line> {
        let Self::Terminal { history, .. } = self else {
            let mut line = String::new();
            let read = io::stdin().lock().take(MAX_STATEMENT_BYTES as u64 + 1).read_line(&mut line);
            return Ok(
                match read.map_err(|error| anyhow::anyhow!("cannot read standard input: {error}"))? {
                    0 => Line::End,
                    _ => Line::Text(line.strip_suffix('\n').unwrap_or(&line).to_owned()),
                },
            );
        };
        // An editor takes SIGINT for as long as it lives, so it must not outlive the line.
        let mut editor = DefaultEditor::with_history(editor_config()?, std::mem::take(&mut **history))?;
        let line = editor.readline(if is_first { "lakecache> " } else { "        -> " });
        **history = std::mem::take(editor.history_mut());
        match line {
            Ok(line) => Ok(Line::Text(line)),
            Err(ReadlineError::Interrupted) => Ok(Line::Cancelled),
            Err(ReadlineError::Eof) => Ok(Line::End),
            Err(error) => Err(error.into()),
        }
    }

    /// A catalog's properties may hold a secret, so they are never written down.
    fn remember(&mut self, sql: &str) {
        let lower = sql.to_lowercase();
        if let Self::Terminal { history, file } = self
            && !(lower.contains("catalog") && lower.contains("properties"))
            && history.add(&format!("{sql};")).is_ok()
            && let Some(path) = file
            && let Err(error) = history.append(path)
        {
            note(format_args!("cannot write {}: {error}", path.display()));
            *file = None;
        }
    }
}
