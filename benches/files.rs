//! State kept in files. Each topic prints ratios that were measured in one run.
//!
//! `cargo bench --bench files -- NAME` runs the topics whose names contain `NAME`.

#[path = "files/disk_cache.rs"]
mod disk_cache;
#[path = "files/guarded.rs"]
mod guarded;
#[path = "files/measure.rs"]
mod measure;
#[path = "files/memory.rs"]
mod memory;

const TOPICS: &[(&str, fn())] = &[
    ("disk_cache_hit", disk_cache::hit_beside_a_large_load),
    ("disk_cache_scale", disk_cache::ten_times_the_entries),
    ("guarded_write", guarded::write_against_a_bare_replace),
    ("memory_files", guarded::memory),
    ("json_file_scale", memory::json_file_at_ten_times_the_size),
    ("memory_json_file", memory::json_file),
    ("memory_disk_cache", memory::disk_cache),
];

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    for (name, topic) in TOPICS {
        if filter.as_deref().is_none_or(|filter| name.contains(filter)) {
            println!("{name}");
            topic();
        }
    }
}
