//! Tests of the `warpfuzz` command. Those that need a GPU, nvcc or NumPy are ignored by default.

mod common;

mod examples;
mod manifests;
