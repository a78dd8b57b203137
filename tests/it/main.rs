//! Tests of the `warpfuzz` command. Those that need a GPU or nvcc are ignored by default.

mod common;
