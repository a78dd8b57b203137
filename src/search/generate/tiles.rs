//! Inputs that repeat along a dim, so that the reference's answer for one tile holds for all of a large case.

use crate::model::case::Case;
use crate::model::op::{Role, TensorDecl};
use crate::model::tensor::{Fill, Tensor, Tile};
use crate::search::space::Space;

/// Every reference takes a smaller case whole.
const LEAST_ELEMENTS: u64 = 1 << 20;
/// What the largest tensor should have in a tile: enough to keep a GPU busy, and quick for a reference.
const WANTED_ELEMENTS: u64 = 1 << 16;
const LEAST_REPEATS: u64 = 4;

/// Makes a large case repeat along its first dim that allows it. This changes its values.
pub fn add_tiles(space: &Space, case: &mut Case) {
    let (manifest, numels) = (&space.manifest, case.tensors.values().map(|tensor| tensor.layout.numel()));
    let (Some(largest), LEAST_ELEMENTS..) = (numels.clone().max(), numels.sum()) else { return };
    let tiled = |(dim, &length): (usize, &i64)| {
        // An odd number, so that an offset which wraps by a power of two lands on another value.
        let slices = (u128::from(WANTED_ELEMENTS) * length as u128 / u128::from(largest)).max(3) as u64 | 1;
        if !may_be_separable(space, dim) || slices * LEAST_REPEATS > length as u64 {
            return None;
        }
        let mut tiled = case.clone();
        for decl in space.schema().operands().filter(|decl| decl.role == Role::Input) {
            let tensor = &mut tiled.tensors[&decl.name];
            let Some(axis) = decl.axis_of(dim) else { continue };
            tensor.tile = Some((decl.may_repeat() && is_unordered(tensor)).then_some(Tile { axis, slices })?);
        }
        manifest.tiling(&tiled).map(|_| tiled)
    };
    if let Some(tiled) = case.dims.values().enumerate().find_map(tiled) {
        *case = tiled;
    }
}

/// A reference in NumPy or C++ does not say, and a wrong guess only leaves the case checked in part.
fn may_be_separable(space: &Space, dim: usize) -> bool {
    let mut outputs = space.schema().operands().filter(|decl| decl.role == Role::Output);
    let is_in_a_row = |decl: &TensorDecl| decl.whole_rows && decl.axis_of(dim) == decl.shape.len().checked_sub(1);
    let mut declared = space.manifest.callable.iter().filter(|callable| !callable.on_cpu.is_empty());
    space.manifest.op.reference.is_some()
        && declared.all(|callable| callable.cuts.iter().any(|cut| cut.var == dim && cut.reach.is_none()))
        && !outputs.any(is_in_a_row)
}

/// The order of a ramp or of distinct rows is what those fills are there for.
fn is_unordered(tensor: &Tensor) -> bool {
    !matches!(tensor.fill, Some(Fill::Ramp { .. } | Fill::Rows { .. }))
}

#[test]
fn most_huge_cases_of_a_separable_op_get_a_tile_in_which_each_wrap_lands_on_other_values() {
    use super::{Limits, Scale, bytes, generate, tests::space_of};

    let (space, limits) = (space_of("relu"), Limits { max_memory: 64 << 30, scale: Some(Scale::Huge) });
    let cases = (0..200).map(|index| generate(space, limits, &mut arbitrary::Unstructured::new(&bytes(1, index))));
    let cases: Vec<Case> = cases.flatten().filter(|case| case.tensors["x"].layout.span() > 1 << 31).collect();
    let tiled: Vec<&Case> = cases.iter().filter(|case| space.manifest.tiling(case).is_some()).collect();
    assert!(4 * tiled.len() > 3 * cases.len(), "{} of {}", tiled.len(), cases.len());
    for x in
        tiled.iter().map(|case| &case.tensors["x"]).filter(|x| matches!(x.fill, Some(Fill::Real { center: 0, .. })))
    {
        for wrap in [1 << 31, 1 << 32].into_iter().flat_map(|wrap| [wrap, wrap / x.dtype.size()]) {
            assert!((0..100).any(|at| x.bits(at) != x.bits(at + wrap)), "{x:?}");
        }
    }
}
