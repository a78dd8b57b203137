//! Tests of the `warpfuzz` command. Those that need a GPU, nvcc or NumPy are ignored by default.

mod common;

mod checkers;
mod conformance;
mod examples;
mod jobs;
mod known_bugs;
mod library;
mod manifests;
mod mishaps;
mod precision;
mod readme;
mod reports;
mod stored;
