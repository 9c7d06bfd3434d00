//! TPC-H: its tables as Parquet files, and its 22 queries with the specification's validation parameters.

use std::fmt::{Display, Write};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::RecordBatch;
use lakecache_sql::datafusion::arrow::csv::ReaderBuilder;
use lakecache_sql::datafusion::arrow::datatypes::{DataType, Field, Schema};
use lakecache_sql::datafusion::arrow::util::display::array_value_to_string;
use lakecache_sql::datafusion::parquet::arrow::ArrowWriter;
use lakecache_sql::datafusion::parquet::file::properties::WriterProperties;
use tpchgen::distribution::Distributions;
use tpchgen::generators::*;
use tpchgen::text::TextPool;

/// Each table's prefix and columns. A column is text, or as its suffix says a key, integer, decimal or date.
pub const TABLES: [(&str, &str, &str); 8] = [
    ("customer", "c", "custkey:k name address nationkey:k phone acctbal:m mktsegment comment"),
    (
        "lineitem",
        "l",
        "orderkey:k partkey:k suppkey:k linenumber:i quantity:m extendedprice:m discount:m tax:m returnflag \
         linestatus shipdate:d commitdate:d receiptdate:d shipinstruct shipmode comment",
    ),
    ("nation", "n", "nationkey:k name regionkey:k comment"),
    (
        "orders",
        "o",
        "orderkey:k custkey:k orderstatus totalprice:m orderdate:d orderpriority clerk shippriority:i comment",
    ),
    ("part", "p", "partkey:k name mfgr brand type size:i container retailprice:m comment"),
    ("partsupp", "ps", "partkey:k suppkey:k availqty:i supplycost:m comment"),
    ("region", "r", "regionkey:k name comment"),
    ("supplier", "s", "suppkey:k name address nationkey:k phone acctbal:m comment"),
];

const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

pub fn query(number: usize) -> String {
    let mut sql = tpchgen::q_and_a::queries::query(number as i32).unwrap().replace("day (3)", "day");
    let parameters: Vec<_> = PARAMETERS[number - 1].split(',').collect();
    for (position, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", position + 1), value);
    }
    let sql = sql.replace("revenue:s", "revenue");
    let statements: Vec<_> = sql.split(';').map(str::trim).collect();
    match statements[0].strip_prefix("create view").and_then(|view| view.split_once(") as")) {
        Some((name, view)) => format!("with {name}) as ({view}) {}", statements[1]),
        None => statements[0].to_owned(),
    }
}

/// Writes `TABLE.parquet` for each table. Comments are cut from `text`.
pub fn generate(folder: &Path, scale: f64, text: &TextPool, properties: &WriterProperties) {
    let distributions = Distributions::static_default();
    macro_rules! write_table {
        ($position:literal, $generator:ident) => {
            let generator =
                $generator::new_with_distributions_and_text_pool(scale, 1, 1, distributions, text);
            write(folder, TABLES[$position], generator.iter(), properties)
        };
    }
    write_table!(0, CustomerGenerator);
    write_table!(1, LineItemGenerator);
    write(
        folder,
        TABLES[2],
        NationGenerator::new_with_distributions_and_text_pool(distributions, text).iter(),
        properties,
    );
    write_table!(3, OrderGenerator);
    write_table!(4, PartGenerator);
    write(folder, TABLES[5], PartSuppGenerator::new_with_text_pool(scale, 1, 1, text).iter(), properties);
    write(
        folder,
        TABLES[6],
        RegionGenerator::new_with_distributions_and_text_pool(distributions, text).iter(),
        properties,
    );
    write_table!(7, SupplierGenerator);
}

fn write(
    folder: &Path,
    (name, prefix, columns): (&str, &str, &str),
    rows: impl Iterator<Item = impl Display>,
    properties: &WriterProperties,
) {
    let field = |column: &str| {
        let (name, data_type) = match column.split_once(':') {
            Some((name, "k")) => (name, DataType::Int64),
            Some((name, "i")) => (name, DataType::Int32),
            Some((name, "m")) => (name, DataType::Decimal128(15, 2)),
            Some((name, _)) => (name, DataType::Date32),
            None => (column, DataType::Utf8),
        };
        Field::new(format!("{prefix}_{name}"), data_type, false)
    };
    let schema = Arc::new(Schema::new(columns.split_whitespace().map(field).collect::<Vec<_>>()));
    let file = File::create(folder.join(format!("{name}.parquet"))).unwrap();
    let mut writer = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties.clone())).unwrap();
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let mut text = String::new();
        for row in rows.by_ref().take(8192) {
            write!(text, "{row}").unwrap();
            // Each row ends with a delimiter.
            text.replace_range(text.len() - 1.., "\n");
        }
        for batch in
            ReaderBuilder::new(Arc::clone(&schema)).with_delimiter(b'|').build(text.as_bytes()).unwrap()
        {
            writer.write(&batch.unwrap()).unwrap();
        }
    }
    writer.close().unwrap();
}

/// The rows as sorted text: rows that tie in a query's order may come in any.
pub fn answer(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect()
    };
    let mut rows: Vec<_> =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect();
    rows.sort();
    rows
}

/// Numbers may differ in their last digits. Stock DataFusion cuts a decimal quotient off after six places, and takes
/// a written fraction for a double.
pub fn agree(left: &[Vec<String>], right: &[Vec<String>]) -> bool {
    let same = |(left, right): (&String, &String)| match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => (left - right).abs() <= 1e-6,
        _ => left == right,
    };
    left.len() == right.len() && left.iter().flatten().zip(right.iter().flatten()).all(same)
}
