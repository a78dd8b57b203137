//! Tests of the `warpfuzz` command. Those that need a GPU, nvcc, a C++ compiler, NumPy or PyTorch are ignored by default.

mod common;

mod checkers;
mod confirm;
mod conformance;
mod defects;
mod examples;
mod jobs;
mod known_bugs;
mod launchers;
mod layout;
mod library;
mod manifests;
mod mishaps;
mod ordering;
mod precision;
mod python;
mod readme;
mod reports;
mod search;
mod setups;
mod stored;
mod tiles;
mod verdicts;
