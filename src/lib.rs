//! warpfuzz runs a CUDA kernel beside a CPU reference on generated inputs, compares them, and
//! shrinks each failure to a small file with its cause.
//!
//! The interface is the `warpfuzz` command. `docs/internals.md` has a map of the modules, which
//! are listed here from the bottom layer up: each imports only from the groups before its own.

mod error;

mod tensor;

mod case;
mod dump;
mod formula;
mod ptx;

mod op;
mod verdict;

mod manifest;
mod python;

#[path = "../kernels/mod.rs"]
mod kernels;
mod space;

mod generate;
mod target;

mod compare;
mod init;
mod shrink;

mod device;

mod cuda;
mod emu;
mod judge;

mod worker;

#[doc(hidden)]
pub mod baseline;
mod corpus;
mod oracle;

mod campaign;

mod report;

mod cli;
#[doc(hidden)]
pub mod fuzzing;

#[doc(hidden)]
pub use cli::main;
