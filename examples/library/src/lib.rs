//! An op of this crate's own: `row_norm.toml` declares it and its kernel, and here is its reference.

use std::sync::LazyLock;

use warpfuzz::ndarray::{ArrayD, Axis};
use warpfuzz::{Config, Fuzzer, Inputs};

fn row_norm(inputs: &Inputs) -> Vec<ArrayD<f64>> {
    vec![inputs.array("x").pow2().sum_axis(Axis(1)).sqrt()]
}

pub static FUZZER: LazyLock<Fuzzer> =
    LazyLock::new(|| Config::new(&["row_norm.toml"]).reference(row_norm).open().unwrap());
