//! The device's fills against the Rust ones.

use super::*;
use crate::model::tensor::{Fill, Patch, Tile, mix};

/// What the GPU holds in some windows of a tensor, beside what it should.
fn assert_filled(gpu: &mut Gpu, tensor: Tensor, windows: &[Range<u64>]) {
    let mut plan = Plan { align: 256, ..Plan::default() };
    plan.add_buffer("x".into(), Role::Input, tensor.clone());
    gpu.prepare(&plan, Guards::Unmapped).unwrap();
    let mut compared = 0;
    let mut compare = |chunk: Chunk| {
        for (i, flat) in chunk.range.enumerate() {
            let due = tensor.bits(tensor.layout.offset_of_flat(flat));
            assert_eq!(tensor.dtype.load(chunk.bytes, i), due, "element {flat} of {tensor:?}");
            compared += 1;
        }
        true
    };
    gpu.stream(0, windows, &mut compare).unwrap();
    assert_eq!(compared, windows.iter().map(|window| window.end - window.start).sum::<u64>());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_fills_equal_the_rust_ones() {
    let (mut gpu, _) = Gpu::open(0, None, &Tools::default()).unwrap().unwrap();
    let fills = [
        Fill::Uniform { seed: u64::MAX - 1, low: -70_000, high: 70_000 },
        Fill::Uniform { seed: 3, low: i64::MIN, high: i64::MAX },
        Fill::Real { seed: 5, center: 0, exponent: -10 },
        Fill::Real { seed: 7, center: 1000, exponent: 3 },
        Fill::Ramp { low: -5, high: 300, run: 3 },
        Fill::Rows { origin: vec![-2, 9], extent: vec![5, 7], pitch: vec![3, 1], step: 11 },
        Fill::Integers { values: [4, -1, 0].into() },
    ];
    let dense = Layout::contiguous(&[9, 130]).unwrap();
    let strided = Layout { strides: vec![2, 21], offset: 3, ..dense.clone() };
    for (dtype, fill) in DType::ALL.into_iter().flat_map(|dtype| fills.iter().map(move |fill| (dtype, fill))) {
        for layout in [&dense, &strided] {
            let mut tensor = Tensor::new(dtype, layout.clone(), Some(fill.clone()));
            tensor.patches.push(Patch { at: 2, value: 1 });
            tensor.tile = (layout == &strided).then_some(Tile { axis: 1, slices: 7 });
            if tensor.validate().is_ok() {
                assert_filled(&mut gpu, tensor, &[0..500, 500..1170]);
            }
        }
    }

    let huge = Layout::contiguous(&[(1 << 32) + 100]).unwrap();
    let crossings = [1u64 << 31, 1 << 32].map(|at| at - 100..at + 100);
    for fill in &fills[1..5] {
        for tile in [None, Some(Tile { axis: 0, slices: 65537 })] {
            let tensor = Tensor { tile, ..Tensor::new(DType::Bf16, huge.clone(), Some(fill.clone())) };
            assert_filled(&mut gpu, tensor, &crossings);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_extremes_equal_the_host_s() {
    let (mut gpu, _) = Gpu::open(0, None, &Tools::default()).unwrap().unwrap();
    let layout = Layout { shape: vec![7, 11, 13], strides: vec![13, 100, 1], offset: 1 };
    for (dtype, axis) in DType::ALL.into_iter().flat_map(|dtype| (0..3).map(move |axis| (dtype, axis))) {
        let special = [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY].map(|value| dtype.encode(value));
        let bits = (0..97).map(|at| dtype.encode((mix(1, at) % 200) as f64 - 100.0)).chain(special);
        let tensor = &Tensor::new(dtype, layout.clone(), Some(Fill::literal(dtype, bits.collect())));
        let mut plan = Plan { align: 256, ..Plan::default() };
        plan.add_buffer("x".into(), Role::Input, tensor.clone());
        gpu.prepare(&plan, Guards::Unmapped).unwrap();
        for length in [3, layout.shape[axis]] {
            let fold = Fold { tensor, axis, slices: 3, length };
            assert_eq!(gpu.extremes(0, fold).unwrap(), fold.on_host(&mut gpu, 0).unwrap(), "{dtype} {axis} {length}");
        }
    }
}
