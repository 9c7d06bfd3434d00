//! Hive Metastores that are down, silent, old or something else.

use std::net::SocketAddr;

use bytes::BytesMut;
use hive_metastore::{
    NoSuchObjectException, ThriftHiveMetastoreGetAllDatabasesResultSend as Databases,
    ThriftHiveMetastoreGetTableResultSend as Table,
};
use pilota::thrift::binary::{TAsyncBinaryProtocol, TBinaryProtocol};
use pilota::thrift::{
    ApplicationException, ApplicationExceptionKind, Message, TAsyncInputProtocol, TMessageIdentifier,
    TMessageType, TOutputProtocol, TType,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::lake::Lake;

fn definition(addresses: &[SocketAddr]) -> String {
    let uris: Vec<_> = addresses.iter().map(|address| format!("thrift://{address}")).collect();
    format!(
        "CREATE EXTERNAL CATALOG hive PROPERTIES ('type' = 'hive', 'hive.metastore.uris' = '{}', \
         'hive.metastore.timeout' = '1')",
        uris.join(",")
    )
}

fn closed_port() -> SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

fn reply(kind: TMessageType, message: impl Message) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    let mut protocol = TBinaryProtocol::new(&mut bytes, false);
    protocol.write_message_begin(&TMessageIdentifier::new("reply".into(), kind, 0)).unwrap();
    message.encode(&mut protocol).unwrap();
    bytes.to_vec()
}

/// Answers one call on each connection by the method's name, and then closes it.
async fn serve(answer: fn(&str) -> Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut protocol = TAsyncBinaryProtocol::new(&mut socket);
            let method = protocol.read_message_begin().await.unwrap().name;
            protocol.skip(TType::Struct).await.unwrap();
            socket.write_all(&answer(&method)).await.unwrap();
        }
    });
    address
}

#[tokio::test]
async fn the_next_address_a_new_connection_and_an_older_method_are_tried() {
    let lake = Lake::new().await;
    let old = serve(|method| match method {
        "get_all_databases" => reply(TMessageType::Reply, Databases::Ok(vec!["db".into()])),
        "get_table" => reply(TMessageType::Reply, Table::O2(NoSuchObjectException::default())),
        _ => reply(
            TMessageType::Exception,
            ApplicationException::new(ApplicationExceptionKind::UNKNOWN_METHOD, "?"),
        ),
    })
    .await;
    lake.rows(&definition(&[closed_port(), old])).await;
    assert_eq!(lake.rows("SHOW DATABASES FROM hive").await, ["db"]);
    lake.assert_refused("SELECT * FROM hive.db.t", "not found").await;
    lake.assert_refused("SHOW TABLES FROM hive.db", "does not have the method get_all_tables").await;
}

#[tokio::test]
async fn a_metastore_that_does_not_answer_is_named_with_the_cause() {
    let lake = Lake::new().await;
    let closed = closed_port();
    lake.assert_refused(&definition(&[closed]), &format!("cannot reach the Hive Metastore at {closed}"))
        .await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    lake.assert_refused(&definition(&[silent.local_addr().unwrap()]), "no answer in 1s").await;
    let web = serve(|_| b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()).await;
    lake.assert_refused(&definition(&[web]), "no whole Thrift reply").await;
    lake.assert_refused(&definition(&[closed]).replace("thrift://", ""), "thrift://HOST:PORT").await;
}

#[tokio::test]
async fn a_stored_catalog_that_is_down_stops_nothing_else() {
    let lake = Lake::new().await;
    lake.put("warehouse/_definitions.sql", definition(&[closed_port()]) + ";");
    let lake = lake.restart(&[("warehouse", "s3://lake/warehouse")]).await;
    lake.rows("CREATE TABLE own AS SELECT 1 AS id").await;
    assert!(lake.rows("SHOW CATALOGS").await.contains(&"hive,Hive".to_owned()));
    assert_eq!(lake.rows("SELECT table_name, column_name FROM information_schema.columns").await, ["own,id"]);
    for sql in ["SELECT * FROM hive.db.t", "SELECT * FROM hive.information_schema.tables", "USE hive.db"] {
        lake.assert_refused(sql, "cannot reach the Hive Metastore").await;
    }
    lake.rows("DROP CATALOG hive").await;
}
