use super::*;
use crate::model::tensor::{DType, Patch, Tensor, Tile};
use crate::reference::{BuiltIn, Downloaded};
use crate::search::given::case_at;
use crate::search::space::Space;
use crate::target::{Tools, find_one};

/// With the tile's first rows once more at the end.
const SHAPE: [i64; 2] = [302, 1025];

/// Compares what `kernel` gives for each row-major position. The budget covers a tile, and a small part of the case.
fn compared(op: &str, edit: fn(&mut Tensor), kernel: impl Fn(&Tensor, u64) -> f64) -> Comparison {
    let mut target = find_one(op, &Tools::default()).unwrap();
    let mut case = case_at(&Space::of(&target).unwrap(), &SHAPE, DType::F32, 1).unwrap();
    case.tensors["x"].tile = Some(Tile { axis: 0, slices: 3 });
    edit(&mut case.tensors["x"]);
    let plan = target.plan(&case, &target.manifest.admit(&case).unwrap()).unwrap();
    let (x, mut outputs) = (&case.tensors["x"], Downloaded::default());
    let bytes = (0..x.layout.numel()).flat_map(|flat| (kernel(x, flat) as f32).to_le_bytes());
    outputs.insert(1, DType::F32, bytes.collect());
    let budget = (1 << 17) / rayon::current_num_threads() as u64;
    std::sync::Arc::get_mut(&mut target.manifest).unwrap().profile.comparison_budget = budget;
    compare_by_tiles(&mut BuiltIn, &Finished::new(&target.manifest, &case, &plan, Effort::Quick), &mut outputs).unwrap()
}

fn relu(x: &Tensor, flat: u64) -> f64 {
    x.dtype.decode(x.bits(flat)).max(0.0)
}

#[test]
fn a_right_output_is_checked_whole_only_if_all_of_its_input_repeats() {
    let checked = compared("relu", |_| {}, relu).checked;
    assert_eq!((checked.elements, checked.total, checked.partial), (302 * 1025, 302 * 1025, None));
    for edit in [(|x| x.tile = None) as fn(&mut Tensor), |x| x.patches.push(Patch { at: 200_000, value: 7 })] {
        let Comparison { checked, failures } = compared("relu", edit, relu);
        assert!(failures.is_empty() && checked.partial.is_some() && checked.elements < 20_000, "{checked:?}");
    }
}

#[test]
fn one_wrong_element_is_found_wherever_it_lies() {
    for (row, col, wrong) in [(1, 5, 9.0), (123, 1024, -9.0), (200, 0, f64::NAN), (201, 7, -f64::NAN), (300, 3, 9.0)] {
        let kernel = |x: &Tensor, flat| if flat == row * 1025 + col { wrong } else { relu(x, flat) };
        let failures = compared("relu", |_| {}, kernel).failures;
        assert!(failures[0].message.starts_with(&format!("`y`[{row}, {col}] is")), "{failures:?}");
        assert!(compared("relu", |x| x.tile = None, kernel).failures.is_empty(), "a sample covers {row}, {col}");
    }
}

#[test]
fn a_tile_along_a_dim_that_is_not_separable_raises_no_alarm_and_passes_no_wrong_output() {
    let along_rows = |x: &mut Tensor| x.tile = Some(Tile { axis: 1, slices: 5 });
    // The sum of each row starts again at every `period` columns.
    let cumsum = |period: u64| {
        move |x: &Tensor, flat: u64| {
            let value = |at: u64| x.dtype.decode(x.bits(at));
            let (count, start) = (flat % 1025 % period + 1, flat - flat % 1025);
            (0..5).map(|at| value(start + at) * (count.saturating_sub(at).div_ceil(5)) as f64).sum()
        }
    };
    let Comparison { checked, failures } = compared("cumsum", along_rows, cumsum(1025));
    assert!(failures.is_empty() && checked.partial.is_some(), "{failures:?}");
    assert!(!compared("cumsum", along_rows, cumsum(5)).failures.is_empty());
}
