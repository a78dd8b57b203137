//! All that a user reads: findings, errors, progress, tables and the JSON document.

mod console;
mod describe;
mod diagnostic;
mod json;
mod table;

pub use console::Console;
pub use describe::{list_all, list_kernels, list_one};
pub use json::document;
pub use table::closing;
