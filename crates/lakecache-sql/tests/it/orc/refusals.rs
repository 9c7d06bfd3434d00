//! What cannot be read right is an error that names the file and the cause.

use std::io::Read;

use lakecache_testkit::random_bytes;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CompressionKind, Encryption, EncryptionVariant, PostScript, Type};
use prost::Message;

use super::file::{OrcFile, counting, orc};
use super::timestamps;
use crate::lake::{Lake, numbers, parquet, strings};

fn two_columns() -> OrcFile {
    OrcFile::new([("id", numbers(0..8)), ("name", strings(&["some text"; 8]))], 4)
}

/// Makes `id` a list whose lengths are its values, and `name` the list's items.
fn as_list(file: &mut OrcFile) {
    file.footer.types[0].subtypes = vec![1];
    file.footer.types[0].field_names.truncate(1);
    file.footer.types[1] = Type { kind: Some(Kind::List.into()), subtypes: vec![2], ..Type::default() };
    for (_, stripe) in &mut file.stripes {
        let lengths = stripe.streams.iter_mut().find(|stream| stream.column() == 1).unwrap();
        lengths.set_kind(orc_rust::proto::stream::Kind::Length);
    }
}

#[tokio::test]
async fn unreadable_files_are_refused_with_their_cause() {
    let changed = |change: &dyn Fn(&mut OrcFile)| {
        let mut file = two_columns();
        change(&mut file);
        file.bytes()
    };
    let whole = two_columns().bytes();
    let acid = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"];
    let encryption = Encryption { variants: vec![EncryptionVariant::default()], ..Encryption::default() };
    let mut long_list = OrcFile::new([("id", numbers([1 << 50])), ("name", strings(&["a"]))], 1);
    as_list(&mut long_list);
    let cases = [
        (parquet([("id", numbers([1]))]), "not an ORC file"),
        (whole.slice(..whole.len() - 1), "not an ORC file"),
        (whole.slice(whole.len() - 30..), "longer than the file"),
        (orc(acid.map(|name| (name, numbers([0])))), "(ACID)"),
        (changed(&|file| file.footer.encryption = Some(encryption.clone())), "encrypted"),
        (changed(&|file| file.postscript.compression = Some(6)), "compression"),
        (changed(&|file| file.postscript.version = vec![1, 9999]), "newer than 0.12"),
        (changed(&|file| file.footer.types[1].kind = Some(19)), "type number 19"),
        (changed(&|file| file.footer.types[1].set_kind(Kind::Decimal)), "precision"),
        (changed(&|file| file.footer.types[1].set_kind(Kind::Union)), "UNIONTYPE"),
        (changed(&|file| file.footer.types[0].subtypes[1] = 0), "do not form a tree"),
        (changed(&|file| file.footer.number_of_rows = Some(9)), "do not add up"),
        (changed(&|file| file.stripes[1].1.columns.clear()), "encoding"),
        (changed(&|file| file.stripes[1].1.streams[0].length = Some(u64::MAX)), "longer than the stripe"),
        (changed(&|file| file.stripes[1].1.streams.clear()), "damaged"),
        (changed(&|file| file.stripes[1].1.columns[2].dictionary_size = Some(u32::MAX)), "entries"),
        (long_list.bytes(), "entries"),
        (timestamps(&[0], "Mars/Olympus").bytes(), "Mars/Olympus"),
        (timestamps(&[-200 * 365 * 86_400], "Europe/Paris").bytes(), "before 1900"),
    ];
    let lake = Lake::new().await;
    for (number, (bytes, cause)) in cases.into_iter().enumerate() {
        lake.put(&format!("{number}/a"), bytes);
        let error = read(&lake, number).await.unwrap_err();
        assert!(
            error.contains(cause) && error.contains(&format!("s3://lake/{number}/a")),
            "{cause}: {error}"
        );
    }
    lake.put("acid/delta_0000001_0000001_0000/bucket_00000", whole);
    lake.assert_refused("CREATE EXTERNAL TABLE acid STORED AS ORC LOCATION 's3://lake/acid/'", "(ACID)")
        .await;
}

#[tokio::test]
async fn a_frame_that_would_fill_the_memory_is_refused() {
    // Each block of four bytes stands for 128 KiB of zeroes.
    let zstd_block = |is_last: u32| (128 << 13 | 1 << 1 | is_last).to_le_bytes();
    let zstd =
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58][..], &zstd_block(0).repeat(100_000), &zstd_block(1)].concat();
    let plain = [&random_bytes(1, 600 << 10)[..], &vec![0; 1 << 20]].concat();
    let mut zlib = Vec::new();
    flate2::read::DeflateEncoder::new(&plain[..], flate2::Compression::fast())
        .read_to_end(&mut zlib)
        .unwrap();
    let lake = Lake::new().await;
    let cases = [
        (CompressionKind::Zstd, zstd, 1 << 20, "a frame has a wrong length"),
        (CompressionKind::Zlib, zlib, 1 << 20, "a frame has a wrong length"),
        (CompressionKind::Lzo, vec![0; 3 << 20], 4 << 20, "LZO frames of more than 2 MiB"),
    ];
    for (number, (kind, frame, frame_bytes, cause)) in cases.into_iter().enumerate() {
        let footer = [&(frame.len() << 1).to_le_bytes()[..3], &frame].concat();
        let postscript = PostScript {
            compression: Some(kind.into()),
            compression_block_size: Some(frame_bytes),
            footer_length: Some(footer.len() as u64),
            metadata_length: Some(0),
            ..two_columns().postscript
        };
        let postscript = postscript.encode_to_vec();
        lake.put(
            &format!("{number}/a"),
            [&b"ORC"[..], &footer, &postscript, &[postscript.len() as u8]].concat(),
        );
        let error = read(&lake, number).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

/// Defines a table on the folder of this number, and returns how many rows it has.
async fn read(lake: &Lake, number: usize) -> Result<usize, String> {
    let rows = async {
        let create = format!("CREATE EXTERNAL TABLE t{number} STORED AS ORC LOCATION 's3://lake/{number}/'");
        lake.session.sql(&create).await?.collect().await?;
        lake.session.sql(&format!("SELECT * FROM t{number}")).await?.collect().await
    };
    rows.await
        .map(|batches| batches.iter().map(|batch| batch.num_rows()).sum())
        .map_err(|error| error.to_string())
}

/// ORC has no checksums, so a changed value cannot be noticed.
#[tokio::test]
async fn any_changed_byte_gives_all_rows_or_an_error() {
    let whole = two_columns().with_statistics([counting(0..4), counting(4..8)]).bytes();
    let lake = Lake::new().await;
    let mut errors = 0;
    for (position, noise) in random_bytes(1, whole.len()).iter().enumerate() {
        let mut bytes = whole.to_vec();
        bytes[position] ^= noise | 1;
        lake.put(&format!("{position}/a"), bytes);
        match read(&lake, position).await {
            Ok(rows) => assert_eq!(rows, 8, "byte {position}"),
            Err(error) => {
                assert!(
                    error.contains("s3://lake/") && !error.contains("internal"),
                    "byte {position}: {error}"
                );
                errors += 1;
            }
        }
    }
    assert!(errors > whole.len() / 4, "{errors} of {}", whole.len());
}
