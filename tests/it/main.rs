//! Tests of the `warpfuzz` command. Those that need a GPU, nvcc or NumPy are ignored by default.

mod common;

mod checkers;
mod conformance;
mod examples;
mod known_bugs;
mod manifests;
mod mishaps;
mod stored;
