//! warpfuzz runs a CUDA kernel beside a CPU reference on generated inputs, compares them, and
//! shrinks each failure to a small file with its cause.
//!
//! Most people use the `warpfuzz` command. This library runs the same fuzzer from a `#[test]`, from
//! `proptest!` or from a fuzz target, and lets an op have a reference written with ndarray.
//!
//! ```no_run
//! # fn main() -> Result<(), warpfuzz::Error> {
//! // `double.toml` declares the op, and says how to launch the kernel.
//! let fuzzer = warpfuzz::Config::new(&["double.toml"]).reference(|inputs| vec![&inputs.array("x") * 2.0]).open()?;
//! fuzzer.replay()?;
//! fuzzer.fuzz(1000, 1)
//! # }
//! ```
//!
//! Devices run in worker processes, which are the running executable started again. The library
//! takes those over before `main`, which needs Linux with glibc.

// The modules stand from the bottom layer up: each imports only from the groups before its own.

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
mod torch;

mod judge;

mod worker;

mod corpus;
mod oracle;

mod campaign;

mod report;

mod export;

mod cli;
mod library;

#[doc(hidden)]
pub mod baseline;
#[doc(hidden)]
pub mod fuzzing;

pub use library::{Case, Config, Error, Fuzzer, Inputs};
pub use ndarray;

#[doc(hidden)]
pub use cli::main;
