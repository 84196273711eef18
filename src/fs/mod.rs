//! State that is kept in plain files. The public modules are re-exported at the crate's root.

mod atomic;
pub mod disk_cache;
pub mod document;
pub mod files;
pub mod json_file;
mod json_text;
mod spelling;
mod sys;
