//! The `lakecache-sql` program.

fn main() -> std::process::ExitCode {
    lakecache_sql::internal::main()
}
