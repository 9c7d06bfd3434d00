//! The `lakecache-sql` program.

/// Queries allocate and free large buffers all the time, which the system's allocator maps and unmaps.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lakecache_sql::internal::main()
}
