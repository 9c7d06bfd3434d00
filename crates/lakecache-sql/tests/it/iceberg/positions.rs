//! Position deletes and deletion vectors.

use iceberg::spec::DataContentType::{Data, EqualityDeletes, PositionDeletes};
use lakecache_sql::lakecache::Counter;

use super::is_merged;
use super::writer::Writer;
use crate::lake::{Lake, numbers, strings};

async fn delete_positions(writer: &mut Writer<'_>, rows: &[(&str, i64)]) -> String {
    let (paths, positions): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let columns = [(2147483546, "file_path", strings(&paths)), (2147483545, "pos", numbers(positions))];
    writer.commit(PositionDeletes, 1, &columns).await
}

#[tokio::test]
async fn deleted_positions_stay_out_of_rows_counts_and_extremes() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    let first = writer.append(1, &[0, 1, 2, 3, 4], &[]).await;
    let second = writer.append(1, &[5, 6, 7], &[]).await;
    delete_positions(
        &mut writer,
        &[(&first, 0), (&first, 2), (&first, 3), (&second, 2), ("s3://lake/gone", 1)],
    )
    .await;
    delete_positions(&mut writer, &[(&first, 0), (&second, 99)]).await;
    lake.define("t", "ICEBERG", "t/").await;
    for has_equality_deletes in [false, true] {
        assert_eq!(is_merged(&lake, "SELECT id FROM t").await, has_equality_deletes);
        assert_eq!(lake.rows("SELECT id FROM t ORDER BY id").await, ["1", "4", "5", "6"]);
        assert_eq!(lake.rows("SELECT count(*), min(id), max(id) FROM t").await, ["4,1,6"]);
        assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["4"]);
        assert_eq!(lake.rows("SELECT id FROM t WHERE id BETWEEN 2 AND 4").await, ["4"]);
        writer.commit(EqualityDeletes, 1, &[(1, "id", numbers([99]))]).await;
    }
    let damaged = delete_positions(&mut writer, &[(&first, -1)]).await;
    for cause in [&damaged, "negative position"] {
        lake.assert_refused("SELECT id FROM t", cause).await;
    }
}

#[tokio::test]
async fn a_merge_skips_the_same_rows_once_its_pages_are_cached() {
    let lake = Lake::new().await;
    let mut writer = Writer::new(&lake, &[]);
    let columns = [(1, "id", numbers(0..40_000)), (2, "part", numbers(vec![1; 40_000]))];
    writer.rows_in_group = 15_000;
    let file = writer.commit(Data, 1, &columns).await;
    let positions: Vec<_> = (0..40_000).step_by(3).map(|row| (file.as_str(), row)).collect();
    delete_positions(&mut writer, &positions).await;
    writer.commit(EqualityDeletes, 1, &[(1, "id", numbers((1..40_000).step_by(3)))]).await;
    lake.define("t", "ICEBERG", "t/").await;
    for _ in 0..3 {
        lake.assert_cached("SELECT count(*), min(id % 3), max(id) FROM t", &["13333,2,39998"]).await;
    }
    assert!(lake.cache.stats()[Counter::PageCacheHits] > 0);
}

#[tokio::test]
async fn deletes_reach_the_files_from_before_their_partition_column_was_widened() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    writer.metadata["schemas"][0]["fields"][1]["type"] = "int".into();
    let file = writer.append(1, &[1, 2, 3], &[]).await;
    writer.append(2, &[2], &[]).await;
    writer.commit(EqualityDeletes, 1, &[(1, "id", numbers([4]))]).await;
    writer.evolve(&[]);
    delete_positions(&mut writer, &[(&file, 0)]).await;
    writer.commit(EqualityDeletes, 1, &[(1, "id", numbers([2]))]).await;
    writer.append(1, &[4], &[]).await;
    lake.define("t", "ICEBERG", "t/").await;
    let sql = "SELECT id, part FROM t ORDER BY id";
    assert_eq!(lake.rows(sql).await, ["2,2", "3,1", "4,1"]);
    assert_eq!(lake.explain(sql).await["partitions"], "2/2");
}

/// One bitmap for the lowest 32 bits, with one container that is an array.
fn vector(rows: &[u16]) -> Vec<u8> {
    let mut body = [&[0xd1, 0xd3, 0x39, 0x64][..], &1u64.to_le_bytes()].concat();
    body.extend(
        [0u32, 12346, 1, (rows.len() as u32 - 1) << 16, 16].iter().flat_map(|word| word.to_le_bytes()),
    );
    body.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
    [&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat()
}

#[tokio::test]
async fn a_deletion_vector_applies_to_its_file_and_a_damaged_one_is_refused() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    let first = writer.append(1, &[0, 1, 2, 3], &[]).await;
    let second = writer.append(1, &[4, 5], &[]).await;
    writer.delete_by_vector(1, &first, &vector(&[0, 3]), 2).await;
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT id FROM t ORDER BY id").await, ["1", "2", "4", "5"]);

    let mut blob = vector(&[0]);
    let last_row = blob.len() - 6;
    blob[last_row] = 1;
    writer.delete_by_vector(1, &second, &blob, 1).await;
    lake.assert_refused("SELECT id FROM t", "its deletion vector is damaged").await;
}
