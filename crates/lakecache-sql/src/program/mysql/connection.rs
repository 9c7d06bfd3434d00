//! One client's commands, after the handshake.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::futures::Notified;

use super::handshake::{Login, Socket};
use super::packet::{self, AUTOCOMMIT, Closed, Fields, MORE_RESULTS, Outbox, Refusal};
use super::prepared::{Prepared, PreparedStatements};
use super::results::column_definition;
use super::rows::{Protocol, Rows};
use super::{Clients, Registration};
use crate::error::describe;
use crate::session::{MAX_PACKET_BYTES, result_columns};
use crate::statement::{Script, Statement};
use crate::{Output, Session};

const IDLE_TIMEOUT: Duration = Duration::from_secs(8 * 3600);
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const SEND_AT_BYTES: usize = 64 << 10;

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const PING: u8 = 0x0e;
const STMT_PREPARE: u8 = 0x16;
const STMT_EXECUTE: u8 = 0x17;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const STMT_RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const RESET_CONNECTION: u8 = 0x1f;

/// Why a statement ends early.
enum Stop {
    /// The connection goes on.
    Refused(Refusal),
    Closed(Closed),
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Refused(refusal(&error))
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Closed(error.into())
    }
}

pub(super) fn refusal(error: &DataFusionError) -> Refusal {
    let message = describe(error);
    let is_missing = |what: &str| message.starts_with(what) && message.ends_with("' not found");
    let (code, state) = match error.find_root() {
        DataFusionError::SQL(..) => (1064, "42000"),
        DataFusionError::SchemaError(..) => (1054, "42S22"),
        DataFusionError::Plan(text) if text.starts_with("access denied") => (1227, "42000"),
        _ if is_missing("table '") => (1146, "42S02"),
        _ if is_missing("database '") => (1049, "42000"),
        _ => (1105, "HY000"),
    };
    Refusal::new(code, state, message)
}

pub(super) fn database_name(text: &str) -> Vec<String> {
    text.to_lowercase().splitn(2, '.').map(String::from).collect()
}

pub(super) struct Connection<'a> {
    pub socket: BufReader<&'a mut Box<dyn Socket>>,
    pub outbox: &'a mut Outbox,
    pub clients: &'a Clients,
    pub registration: &'a Registration,
    pub login: Login,
    pub session: Arc<Session>,
    pub prepared: PreparedStatements,
}

impl Connection<'_> {
    pub async fn serve(mut self) -> Result<(), Closed> {
        loop {
            self.send().await?;
            self.outbox.sequence = 0;
            let read = packet::read(&mut self.socket, &mut self.outbox.sequence, MAX_PACKET_BYTES);
            let payload = tokio::time::timeout(IDLE_TIMEOUT, read).await.map_err(std::io::Error::from)??;
            if payload.first() == Some(&QUIT) {
                return Ok(());
            }
            match self.command(&payload).await {
                Ok(()) => {}
                Err(Stop::Refused(refusal)) => self.outbox.error(&refusal),
                Err(Stop::Closed(closed)) => return Err(closed),
            }
        }
    }

    async fn send(&mut self) -> std::io::Result<()> {
        tokio::time::timeout(WRITE_TIMEOUT, self.outbox.send(&mut self.socket)).await?
    }

    async fn command(&mut self, payload: &[u8]) -> Result<(), Stop> {
        let refuse = |code, state, message: &str| Stop::Refused(Refusal::new(code, state, message));
        let text =
            |bytes| str::from_utf8(bytes).map_err(|_| refuse(1300, "HY000", "the statement is not UTF-8"));
        match payload {
            [QUERY, sql @ ..] => return self.query(text(sql)?).await,
            [INIT_DB, name @ ..] => drop(self.session.use_database(&database_name(text(name)?)).await?),
            [PING] => {}
            [RESET_CONNECTION] => {
                self.prepared = PreparedStatements::default();
                let (catalog, database) = self.session.scope();
                self.session =
                    Arc::new(self.clients.session.fork_for_client(self.registration.id, &self.login.user));
                self.session.use_database(&vec![catalog, database]).await?;
            }
            // Clients ask this of every table when they start, to complete names. Opening them all would be slow.
            [FIELD_LIST, ..] => {
                self.outbox.eof(AUTOCOMMIT);
                return Ok(());
            }
            [SET_OPTION, option, 0] => {
                self.login.multi_statements = *option == 0;
                self.outbox.eof(AUTOCOMMIT);
                return Ok(());
            }
            [STMT_PREPARE, sql @ ..] => return self.prepare(text(sql)?).await,
            [STMT_EXECUTE, request @ ..] => {
                let sql = self.prepared.bind(Fields(request))?;
                return self.run(&[&sql], Protocol::Binary).await;
            }
            [STMT_RESET, request @ ..] => self.prepared.reset(Fields(request))?,
            // These two get no reply.
            [STMT_SEND_LONG_DATA, request @ ..] => {
                self.prepared.send_ahead(Fields(request));
                return Ok(());
            }
            [STMT_CLOSE, request @ ..] => {
                self.prepared.close(Fields(request));
                return Ok(());
            }
            _ => return Err(refuse(1047, "08S01", "unknown command")),
        }
        self.outbox.ok(0, AUTOCOMMIT);
        Ok(())
    }

    async fn query(&mut self, sql: &str) -> Result<(), Stop> {
        let mut statements: Vec<_> = Script::new(sql).statements().collect();
        if statements.is_empty() || !self.login.multi_statements {
            statements = vec![sql];
        }
        self.run(&statements, Protocol::Text).await
    }

    /// The reply describes the result if the statement can be planned with NULL for its parameters. If it cannot, the
    /// client learns the columns or the error when it runs the statement.
    async fn prepare(&mut self, sql: &str) -> Result<(), Stop> {
        let statement = Prepared::new(sql)?;
        let parameters = statement.parameter_count();
        let example = statement.text_with(std::iter::repeat("NULL".to_owned()));
        let registration = self.registration;
        let session = Arc::clone(&self.session);
        let killed = pin!(registration.kill.query.notified());
        let mut columns =
            self.unless_stopped(killed, result_columns(&session, &example)).await?.unwrap_or_default();
        if columns.len() > u16::MAX.into() {
            columns.clear();
        }
        let mut reply = vec![0];
        reply.extend(self.prepared.add(statement)?.to_le_bytes());
        reply.extend((columns.len() as u16).to_le_bytes());
        reply.extend((parameters as u16).to_le_bytes());
        // A filler, and no warnings.
        reply.extend([0; 3]);
        self.outbox.push(&reply);
        for fields in [vec![Field::new("?", DataType::Utf8, true); parameters], columns] {
            if !fields.is_empty() {
                fields.iter().for_each(|field| self.outbox.push(&column_definition(field)));
                self.outbox.eof(AUTOCOMMIT);
            }
        }
        Ok(())
    }

    async fn run(&mut self, statements: &[&str], protocol: Protocol) -> Result<(), Stop> {
        let registration = self.registration;
        let session = Arc::clone(&self.session);
        let mut killed = pin!(registration.kill.query.notified());
        for (position, sql) in statements.iter().enumerate() {
            let status = if position + 1 < statements.len() { AUTOCOMMIT | MORE_RESULTS } else { AUTOCOMMIT };
            let output = match Statement::parse(sql)? {
                Statement::Kill { connection, query_only } => {
                    self.clients.kill(connection, query_only)?;
                    Output::Done { affected_rows: 0 }
                }
                statement => self.unless_stopped(killed.as_mut(), session.run(&statement, sql)).await??,
            };
            match output {
                Output::Done { affected_rows } => self.outbox.ok(affected_rows, status),
                Output::Rows(batches) => self.result(killed.as_mut(), batches, protocol, status).await?,
            }
            self.send().await?;
        }
        Ok(())
    }

    /// Drops `work` if the client goes away or someone kills its query.
    async fn unless_stopped<T>(
        &mut self,
        killed: Pin<&mut Notified<'_>>,
        work: impl Future<Output = T>,
    ) -> Result<T, Stop> {
        let gone = async {
            match self.socket.fill_buf().await {
                Ok([_, ..]) => std::future::pending().await,
                Ok([]) => std::io::ErrorKind::UnexpectedEof.into(),
                Err(error) => error,
            }
        };
        tokio::select! {
            biased;
            () = killed => Err(Stop::Refused(Refusal::new(1317, "70100", "the query was interrupted"))),
            done = work => Ok(done),
            error = gone => Err(Stop::Closed(Closed::Broken(error))),
        }
    }

    async fn result(
        &mut self,
        mut killed: Pin<&mut Notified<'_>>,
        mut batches: SendableRecordBatchStream,
        protocol: Protocol,
        status: u16,
    ) -> Result<(), Stop> {
        let schema = batches.schema();
        let mut count = Vec::new();
        if schema.fields().is_empty() {
            return Err(Stop::Refused(Refusal::new(1064, "42000", "the result has no columns")));
        }
        packet::put_number(&mut count, schema.fields().len() as u64);
        self.outbox.push(&count);
        schema.fields().iter().for_each(|field| self.outbox.push(&column_definition(field)));
        self.outbox.eof(status);
        while let Some(batch) = self.unless_stopped(killed.as_mut(), batches.try_next()).await?? {
            let mut row = 0;
            while row < batch.num_rows() {
                row += self.push_rows(&batch.slice(row, (batch.num_rows() - row).min(1024)), protocol)?;
                self.send().await?;
            }
        }
        self.outbox.eof(status);
        Ok(())
    }

    /// Encodes rows until there are enough bytes to send, and returns how many it took.
    fn push_rows(&mut self, batch: &RecordBatch, protocol: Protocol) -> Result<usize, DataFusionError> {
        let rows = Rows::new(batch, protocol)?;
        let mut payload = Vec::new();
        let mut taken = 0;
        let mut encode = rows.encoder()?;
        while taken < batch.num_rows() && (taken == 0 || self.outbox.len() < SEND_AT_BYTES) {
            payload.clear();
            encode(taken, &mut payload)?;
            self.outbox.push(&payload);
            taken += 1;
        }
        Ok(taken)
    }
}
