//! Clients that send nothing but range reads, against a distant origin in virtual time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::future::join_all;
use lakecache::{Counter, Object};
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::EnabledStatistics;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep};

use crate::files::*;
use crate::lake::*;

const ROW_GROUPS: usize = 100;

/// Eight columns, in chunks of four blocks.
struct Table {
    bytes: Bytes,
    footer: ParquetMetaData,
}

static LONG: LazyLock<Table> = LazyLock::new(|| Table::new("c", ROW_GROUPS));
static SHORT: LazyLock<Table> = LazyLock::new(|| Table::new("c", 1));

impl Table {
    fn new(prefix: &str, row_groups: usize) -> Self {
        let values: ArrayRef = Arc::new(Int64Array::from(vec![7; row_groups * ROWS_IN_GROUP]));
        let rows =
            RecordBatch::try_from_iter((0..8).map(|column| (format!("{prefix}{column}"), values.clone())));
        let plain = properties(Compression::UNCOMPRESSED).set_dictionary_enabled(false);
        let bytes = write(&rows.unwrap(), plain.set_statistics_enabled(EnabledStatistics::None));
        Self { footer: footer(&bytes), bytes }
    }

    /// Puts the file, under a name with no extension, and reads its footer as a client would.
    async fn open(&self, lake: &Lake, key: &str) -> Object {
        let object = lake.put(key, &self.bytes);
        read_footer(&object).await;
        lake.requests().await;
        object
    }

    /// Threads take row groups in turn, and read each one's runs of columns one after another. Gives the
    /// round trips that it took.
    async fn scan(
        &self,
        object: &Object,
        row_groups: impl IntoIterator<Item = usize>,
        reads: &[Range<usize>],
        threads: usize,
    ) -> u32 {
        let queue = Mutex::new(VecDeque::from_iter(row_groups));
        let started = Instant::now();
        let next = || queue.lock().pop_front();
        let thread = |_| async {
            while let Some(row_group) = next() {
                for columns in reads {
                    let range = self.span(row_group, columns);
                    assert!(
                        object.read(range.clone()).await.unwrap()
                            == self.bytes[range.start as usize..range.end as usize]
                    );
                }
                sleep(Duration::from_millis(1)).await;
            }
        };
        join_all((0..threads).map(thread)).await;
        started.elapsed().div_duration_f32(ROUND_TRIP).round() as u32
    }

    fn span(&self, row_group: usize, columns: &Range<usize>) -> Range<u64> {
        chunk(&self.footer, row_group, columns.start).start
            ..chunk(&self.footer, row_group, columns.end - 1).end
    }

    /// Those blocks, and all of the first two row groups.
    fn with_probe(&self, needed: &[u64]) -> Vec<u64> {
        let mut blocks = [needed, &self.blocks(0..2, std::slice::from_ref(&(0..8)))].concat();
        blocks.sort_unstable();
        blocks.dedup();
        blocks
    }

    /// The blocks that such a scan needs.
    fn blocks(&self, row_groups: impl IntoIterator<Item = usize>, reads: &[Range<usize>]) -> Vec<u64> {
        distinct_blocks(
            row_groups
                .into_iter()
                .flat_map(|row_group| reads.iter().map(move |columns| self.span(row_group, columns))),
        )
    }
}

async fn read_footer(object: &Object) {
    let tail = object.read(object.size() - 8..object.size()).await.unwrap();
    let length = u64::from(u32::from_le_bytes(tail[..4].try_into().unwrap())).min(object.size() - 8);
    object.read(object.size() - 8 - length..object.size() - 8).await.unwrap();
}

/// Two lone columns, and one read that covers two chunks.
const QUERY: &[Range<usize>] = &[6..7, 0..1, 2..4];
const OTHER_QUERY: &[Range<usize>] = &[5..6, 1..2];

#[tokio::test(start_paused = true)]
async fn a_scan_by_any_number_of_threads_waits_a_few_times_and_fetches_only_its_columns() {
    for threads in [1, 2, 8, 32] {
        let lake = Lake::distant(&[]);
        let object = LONG.open(&lake, "000000_0").await;
        let round_trips = LONG.scan(&object, 0..ROW_GROUPS, QUERY, threads).await;
        assert!(round_trips <= 10, "{round_trips} round trips with {threads} threads");
        let needed = LONG.blocks(0..ROW_GROUPS, QUERY);
        let fetched = blocks(lake.requests().await);
        assert_eq!(fetched, if threads == 1 { needed.clone() } else { LONG.with_probe(&needed) });
        assert!(lake.count(Counter::PrefetchBytes) > lake.count(Counter::OriginBytes) / 2);
        let unused = lake.count(Counter::PrefetchBytes) - lake.count(Counter::PrefetchUsedBytes);
        // Besides the blocks that were not needed, the first and last block of each read have unread bytes.
        let wasted = (fetched.len() - needed.len()) as u64 * object.block_size();
        let spans =
            (0..ROW_GROUPS).flat_map(|group| QUERY.iter().map(move |columns| LONG.span(group, columns)));
        let edges =
            needed.len() as u64 * object.block_size() - spans.map(|span| span.end - span.start).sum::<u64>();
        assert!((wasted..=wasted + edges).contains(&unused), "{unused} unread with {threads} threads");
    }
}

#[tokio::test(start_paused = true)]
async fn threads_that_start_side_by_side_wait_once_for_all_their_columns_within_a_share_of_the_file() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    assert_eq!(LONG.scan(&object, 0..2, QUERY, 2).await, 1);

    let table = Table::new("other", 32);
    let object = table.open(&lake, "shorter").await;
    table.scan(&object, 0..32, &QUERY[..1], 2).await;
    let unneeded = blocks(lake.requests().await).len() - table.blocks(0..32, &QUERY[..1]).len();
    let share = unneeded as f64 * object.block_size() as f64 / object.size() as f64;
    assert!((0.02..0.036).contains(&share), "{share}");
}

#[tokio::test(start_paused = true)]
async fn a_file_of_a_few_blocks_comes_whole_with_its_first_chunk() {
    for (block_size, round_trips) in [("128K", 1), ("64K", 2)] {
        let lake = Lake::distant(&[("datacache_block_size", block_size)]);
        let table = Table::new("c", 3);
        let object = table.open(&lake, "file").await;
        assert_eq!(table.scan(&object, [0, 1], &QUERY[..1], 1).await, round_trips);
    }
}

#[tokio::test(start_paused = true)]
async fn with_prefetch_off_or_no_footer_read_each_read_waits() {
    for enabled in [false, true] {
        let lake = Lake::distant(&[("enable_prefetch", &enabled.to_string())]);
        let object = if enabled { lake.put("file", &LONG.bytes) } else { LONG.open(&lake, "file").await };
        assert!(LONG.scan(&object, 0..10, QUERY, 1).await >= 30);
        assert_eq!(blocks(lake.requests().await), LONG.blocks(0..10, QUERY));
    }
}

#[tokio::test(start_paused = true)]
async fn splits_of_one_file_are_each_followed() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    let splits = (0..4).map(|split| LONG.scan(&object, split * 25..(split + 1) * 25, QUERY, 1));
    let round_trips = join_all(splits).await;
    assert!(round_trips.iter().all(|&count| count <= 8), "{round_trips:?}");
    assert_eq!(blocks(lake.requests().await), LONG.blocks(0..ROW_GROUPS, QUERY));
}

#[tokio::test(start_paused = true)]
async fn two_queries_on_one_file_each_get_their_own_columns() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    let round_trips = tokio::join!(
        LONG.scan(&object, 0..ROW_GROUPS, QUERY, 2),
        LONG.scan(&object, 60..ROW_GROUPS, OTHER_QUERY, 2)
    );
    assert!(round_trips.0 <= 10 && round_trips.1 <= 10, "{round_trips:?}");
    let needed = [LONG.blocks(0..ROW_GROUPS, QUERY), LONG.blocks(60..ROW_GROUPS, OTHER_QUERY)].concat();
    assert_eq!(blocks(lake.requests().await), LONG.with_probe(&needed));
}

#[tokio::test(start_paused = true)]
async fn a_lookup_in_one_row_group_prefetches_nothing_even_after_a_scan_of_other_columns() {
    let adjacent = [0..1, 1..2, 2..3, 3..4, 4..5];
    for row_group in [0, 40] {
        let lake = Lake::distant(&[]);
        let object = LONG.open(&lake, "file").await;
        LONG.scan(&object, [row_group], &adjacent, 1).await;
        assert_eq!(blocks(lake.requests().await), LONG.blocks([row_group], &adjacent));

        LONG.scan(&object, 0..ROW_GROUPS, std::slice::from_ref(&(7..8)), 2).await;
        let before = lake.count(Counter::PrefetchBytes);
        LONG.scan(&object, [70], &adjacent, 1).await;
        assert_eq!(lake.count(Counter::PrefetchBytes), before);
    }
}

#[tokio::test(start_paused = true)]
async fn reads_of_single_pages_do_not_bring_whole_chunks() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    for row_group in 0..10 {
        let start = chunk(&LONG.footer, row_group, 3).start;
        object.read(start + 2000..start + 4000).await.unwrap();
    }
    assert_eq!(lake.count(Counter::PrefetchBytes), 0);
}

#[tokio::test(start_paused = true)]
async fn the_window_grows_while_guesses_are_used() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    let mut leads = Vec::new();
    for row_group in 20..40 {
        LONG.scan(&object, [row_group], OTHER_QUERY, 1).await;
        leads.push(
            (row_group + 1..ROW_GROUPS)
                .take_while(|&next| object.is_cached_or_fetching(chunk(&LONG.footer, next, 1)))
                .count(),
        );
    }
    assert_eq!(leads[..5], [0, 2, 4, 6, 8]);
    assert_eq!(leads[16..], [32; 4]);
}

#[tokio::test(start_paused = true)]
async fn skipped_row_groups_close_the_window_or_leave_it_open_by_how_many_they_are() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut keeping = |share| (0..ROW_GROUPS).filter(|_| rng.random_bool(share)).collect::<Vec<_>>();
    // Each with the most bytes, against those needed, and the most round trips for each row group.
    let cases = [
        ("every other", (0..ROW_GROUPS).step_by(2).collect(), 1.0, 3.1),
        ("pairs", (0..ROW_GROUPS).filter(|row_group| row_group % 5 < 2).collect(), 1.6, 3.1),
        ("a tenth", keeping(0.1), 1.5, 3.1),
        ("half", keeping(0.5), 1.5, 3.1),
        ("most", keeping(0.9), 1.2, 0.5),
        ("two stretches", (10..20).chain(60..ROW_GROUPS).collect(), 1.4, 0.5),
    ];
    for (case, row_groups, most_bytes, most_round_trips) in cases {
        let lake = Lake::distant(&[]);
        let object = LONG.open(&lake, "file").await;
        let round_trips =
            f64::from(LONG.scan(&object, row_groups.clone(), QUERY, 1).await) / row_groups.len() as f64;
        let bytes = blocks(lake.requests().await).len() as f64 / LONG.blocks(row_groups, QUERY).len() as f64;

        assert!(bytes <= most_bytes && round_trips <= most_round_trips, "{case}: {bytes}, {round_trips}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_column_that_is_no_longer_read_is_no_longer_fetched() {
    let lake = Lake::distant(&[]);
    let object = LONG.open(&lake, "file").await;
    LONG.scan(&object, 0..5, OTHER_QUERY, 1).await;
    assert!(LONG.scan(&object, 5..ROW_GROUPS, &OTHER_QUERY[..1], 1).await <= 10);
    assert!((20..ROW_GROUPS).all(|row_group| !object.is_cached_or_fetching(chunk(
        &LONG.footer,
        row_group,
        1
    ))));
}

#[tokio::test(start_paused = true)]
async fn what_was_learned_is_carried_to_the_tables_next_file_for_a_while() {
    let lake = Lake::distant(&[]);
    let scan = async |table: &Table, key: &str, reads| {
        let round_trips = table.scan(&table.open(&lake, key).await, [0], reads, 1).await;
        (round_trips, blocks(lake.requests().await) == table.blocks([0], reads))
    };
    assert_eq!(scan(&SHORT, "t/day=1/a", QUERY).await, (3, true));
    assert_eq!(scan(&SHORT, "t/day=2/a", QUERY).await, (1, true));
    assert_eq!(scan(&Table::new("other", 1), "u/a", QUERY).await, (3, true));
    assert_eq!(scan(&SHORT, "t/day=3/a", OTHER_QUERY).await, (2, true));
    sleep(Duration::from_secs(11)).await;
    assert_eq!(scan(&SHORT, "t/day=4/a", QUERY).await, (3, true));

    // A narrower query unlearns the wider one.
    let mut exact = Vec::new();
    for day in 5..10 {
        exact.push(scan(&SHORT, &format!("t/day={day}/a"), &QUERY[..2]).await.1);
    }
    assert_eq!(exact, [false, false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_long_next_file_starts_with_a_lead_but_lookups_teach_nothing() {
    let lake = Lake::distant(&[]);
    for key in ["t/a", "t/b"] {
        LONG.scan(&LONG.open(&lake, key).await, [0], QUERY, 1).await;
    }
    assert_eq!(lake.count(Counter::PrefetchBytes), 0);
    LONG.scan(&LONG.open(&lake, "t/c").await, 0..ROW_GROUPS, QUERY, 2).await;
    assert_eq!(LONG.scan(&LONG.open(&lake, "t/d").await, 0..10, QUERY, 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_footer_that_is_damaged_encrypted_or_too_large_only_turns_prefetch_off() {
    let size = LONG.bytes.len();
    let data_end = LONG.span(ROW_GROUPS - 1, &(0..8)).end as usize;
    let length = u32::from_le_bytes(LONG.bytes[size - 8..size - 4].try_into().unwrap()) as usize;
    let edited = |edit: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = LONG.bytes.to_vec();
        edit(&mut bytes);
        Bytes::from(bytes)
    };
    let end_with = |bytes: &mut Vec<u8>, field: &[u8]| {
        bytes.truncate(size - 9);
        bytes.extend([field, &[0], &((length + field.len()) as u32).to_le_bytes(), b"PAR1"].concat());
    };
    let padding = [&[0x08, 200, 1, 0x80, 0x80, 0x80, 0x08][..], &vec![0; 16 << 20]].concat();
    let cases = [
        ("intact", edited(&|bytes| end_with(bytes, &[0x08, 200, 1, 1, 0]))),
        ("not Parquet", edited(&|bytes| bytes[size - 1] = b'2')),
        ("damaged", edited(&|bytes| bytes[data_end..size - 8].fill(0xfc))),
        ("encrypted", edited(&|bytes| bytes[size - 1] = b'E')),
        ("encrypted columns", edited(&|bytes| end_with(bytes, &[0x0c, 16, 0]))),
        ("too large", edited(&|bytes| end_with(bytes, &padding))),
    ];
    for (case, bytes) in cases {
        let lake = Lake::distant(&[]);
        let object = lake.put("file", &bytes);
        read_footer(&object).await;
        lake.requests().await;
        LONG.scan(&object, 0..4, QUERY, 1).await;
        assert_eq!(blocks(lake.requests().await) == LONG.blocks(0..4, QUERY), case != "intact", "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn prefetch_keeps_to_half_of_the_inflight_budget_and_goes_on_as_room_comes() {
    let lake = Lake::distant(&[("max_inflight_bytes", "512K")]);
    let object = LONG.open(&lake, "file").await;
    let mut most = 0;
    let watch = async {
        loop {
            most = lake.count(Counter::InflightBytes).max(most);
            sleep(Duration::from_millis(1)).await;
        }
    };
    let round_trips = tokio::select! {
        round_trips = LONG.scan(&object, 0..ROW_GROUPS, QUERY, 1) => round_trips,
        () = watch => unreachable!(),
    };
    assert!((200 << 10..=(256 + 40) << 10).contains(&most), "{most}");
    assert!(round_trips < 100, "{round_trips}");
    assert_eq!(blocks(lake.requests().await), LONG.blocks(0..ROW_GROUPS, QUERY));
}

#[tokio::test(start_paused = true)]
async fn a_small_cache_gets_a_short_lead_and_fetches_nothing_twice() {
    let lake = Lake::distant(&[("datacache_mem_size", "1500K")]);
    let object = LONG.open(&lake, "file").await;
    let round_trips = LONG.scan(&object, 0..ROW_GROUPS, QUERY, 2).await;
    assert!(round_trips <= 40, "{round_trips}");
    let fetched = blocks(lake.requests().await);
    let needed = LONG.blocks(0..ROW_GROUPS, QUERY);
    assert!(fetched.is_sorted_by(|a, b| a < b));
    assert_eq!(LONG.with_probe(&fetched), LONG.with_probe(&needed));
}

#[test]
fn a_scan_of_a_file_with_any_footer_gives_its_bytes() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let table = Table::new("c", 4);
    let lake = Lake::new(&[("datacache_mem_size", "2M")]);
    let tail = table.bytes.len() - 8;
    let length = u32::from_le_bytes(table.bytes[tail..tail + 4].try_into().unwrap()) as usize;
    let (data, footer) = table.bytes[..tail].split_at(tail - length);
    let fuzzer = lakecache_fuzz::Fuzzer::new([footer]).rounds(100).allowance(4 * table.bytes.len());
    lakecache_fuzz::fuzz!(fuzzer, |footer| {
        let bytes = Bytes::from([data, footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat());
        let object = lake.put("file", &bytes);
        let before = lake.count(Counter::PrefetchBytes);
        runtime.block_on(async {
            read_footer(&object).await;
            table.scan(&object, 0..4, OTHER_QUERY, 1).await;
            assert!(lake.requests().await.iter().all(|range| range.end <= object.size()));
        });
        lake.count(Counter::PrefetchBytes) > before
    });
}

#[tokio::test(start_paused = true)]
async fn a_first_head_brings_the_footer_until_such_guesses_go_unused() {
    let lake = Lake::distant(&[]);
    let head = async |key: &str, bytes: &Bytes| {
        lake.put(key, bytes);
        lake.store.evict(key).await.unwrap();
        let object = lake.store.head(key, lakecache::Get::default()).await.unwrap();
        (object, lake.requests().await.len())
    };
    assert_eq!(head("no-extension", &LONG.bytes).await.1, 0);
    assert_eq!(head("empty.parquet", &Bytes::new()).await.0.size(), 0);
    let (object, requests) = head("a.parquet", &LONG.bytes).await;
    read_footer(&object).await;
    assert_eq!((requests, lake.requests().await.len()), (1, 0));
    assert!(lake.count(Counter::PrefetchUsedBytes) > 0 && lake.count(Counter::PrefetchBytes) < 264 << 10);

    let mut guesses = 0;
    for number in 0..40 {
        guesses += head(&format!("{number}.parquet"), &SHORT.bytes).await.1;
    }
    assert_eq!(guesses, 16);
    read_footer(&object).await;
    assert_eq!(head("b.parquet", &SHORT.bytes).await.1, 1);
}
