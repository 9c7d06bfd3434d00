//! A Glue with the one database `db`. It ignores expressions, and gives two partitions a page.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::lake::Lake;

pub const SECRET: &str = "glue-secret";
const PAGE: usize = 2;

#[derive(Default)]
pub struct State {
    /// Each table with its partitions.
    tables: BTreeMap<String, (Value, Vec<Value>)>,
    pub expressions: Vec<String>,
    pub refuses_expressions: bool,
}

pub struct MockGlue {
    pub state: Arc<Mutex<State>>,
    pub url: String,
}

/// Takes `name type` pairs.
pub fn columns(list: &[&str]) -> Value {
    let column = |text: &&str| text.split_once(' ').map(|(name, kind)| json!({ "Name": name, "Type": kind }));
    list.iter().map(column).collect()
}

pub fn storage(key: &str, list: &[&str], input_format: &str, serde: &str, options: Value) -> Value {
    json!({
        "Location": format!("s3://lake/{key}"), "Columns": columns(list), "InputFormat": input_format,
        "SerdeInfo": { "SerializationLibrary": serde, "Parameters": options },
    })
}

pub fn parquet_at(key: &str, list: &[&str]) -> Value {
    let package = "org.apache.hadoop.hive.ql.io.parquet";
    let input = format!("{package}.MapredParquetInputFormat");
    storage(key, list, &input, &format!("{package}.serde.ParquetHiveSerDe"), json!({}))
}

/// `serde` is a class in Hive's package for them.
pub fn text_at(key: &str, list: &[&str], serde: &str, options: Value) -> Value {
    let serde = format!("org.apache.hadoop.hive.serde2.{serde}");
    storage(key, list, "org.apache.hadoop.mapred.TextInputFormat", &serde, options)
}

impl State {
    fn answer(&mut self, call: &str, request: &Value) -> Result<Value, &'static str> {
        if call == "GetDatabases" {
            return Ok(json!({ "DatabaseList": [{ "Name": "db" }] }));
        } else if request["DatabaseName"] != "db" {
            return Err("EntityNotFoundException");
        } else if call == "GetTables" {
            return Ok(
                json!({ "TableList": self.tables.values().map(|(table, _)| table).collect::<Vec<_>>() }),
            );
        }
        let name = request["Name"].as_str().or(request["TableName"].as_str()).unwrap();
        let (table, partitions) = self.tables.get(name).ok_or("EntityNotFoundException")?;
        if call == "GetTable" {
            return Ok(json!({ "Table": table }));
        }
        let start: usize = request["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
        if let Some(expression) = request["Expression"].as_str().filter(|_| start == 0) {
            self.expressions.push(expression.to_owned());
            if self.refuses_expressions {
                return Err("InvalidInputException");
            }
        }
        let end = partitions.len().min(start + PAGE);
        let next = (end < partitions.len()).then(|| end.to_string());
        Ok(json!({ "Partitions": partitions[start..end], "NextToken": next }))
    }
}

impl MockGlue {
    /// Starts one, and makes `glue.db` the session's database.
    pub async fn attach(lake: &Lake) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { state: Arc::default(), url: format!("http://{}", listener.local_addr().unwrap()) };
        let state = Arc::clone(&mock.state);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let mut socket = BufReader::new(socket);
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)).unwrap();
                let mut body = vec![0; header("content-length: ").parse().unwrap()];
                socket.read_exact(&mut body).await.unwrap();
                let request = serde_json::from_slice(&body).unwrap();
                let (status, body) = match state.lock().answer(header("x-amz-target: AWSGlue."), &request) {
                    Ok(body) => (200, body.to_string()),
                    Err(code) => (400, json!({ "__type": code, "Message": "no" }).to_string()),
                };
                let reply = format!(
                    "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                socket.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        lake.rows(&definition("glue", &mock.url)).await;
        lake.rows("USE glue.db").await;
        mock
    }

    /// `others` are further members of Glue's `Table`.
    pub fn add_table(&self, name: &str, storage: Value, mut others: Value) {
        others["Name"] = json!(name);
        others["StorageDescriptor"] = storage;
        self.state.lock().tables.insert(name.to_owned(), (others, Vec::new()));
    }

    pub fn add_partition(&self, table: &str, values: &[&str], storage: Value) {
        let partition = json!({ "Values": values, "StorageDescriptor": storage });
        self.state.lock().tables.get_mut(table).unwrap().1.push(partition);
    }
}

pub fn definition(name: &str, url: &str) -> String {
    format!(
        "CREATE EXTERNAL CATALOG {name} PROPERTIES ('type' = 'hive', 'hive.metastore.type' = 'glue', \
         'aws.glue.endpoint' = '{url}', 'aws.glue.region' = 'us-east-1', 'aws.glue.access_key' = 'glue-key', \
         'aws.glue.secret_key' = '{SECRET}')"
    )
}
