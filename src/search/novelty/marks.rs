//! What sets a large case apart from others: the boundaries that it crosses, and what chooses its kernels.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::model::case::Case;
use crate::model::op::{Schema, Sizes};
use crate::model::tensor::Layout;
use crate::search::generate::Scale;
use crate::search::space::{Space, Subject};

/// A hash, and how much it is worth to have a case with it.
pub type Mark = (u64, f64);

// The worth of each sort of crossing. A long dim or slice takes its whole tensor past the boundary too.
const DIM: f64 = 3.0;
const SLICE: f64 = 2.0;
const LAST_SLICE: f64 = 1.0;
const SPREAD: f64 = 1.0;
const SHORT_AXIS: f64 = 1.0;
const STRIDE: f64 = 1.0;
const BESIDE_PLAIN: f64 = 1.0;
const TENSOR: f64 = 0.7;
const SLICE_COUNT: f64 = 0.5;
const DERIVED: f64 = 0.3;
const PARAMETER: f64 = 0.2;
const NEARLY_LARGE: f64 = 0.15;
const LONG_AXIS: f64 = 0.1;
/// What is left of those at the higher boundary, and just short of the lower one.
const HIGHER: f64 = 0.7;
const JUST_SHORT: f64 = 0.3;
/// The worth of whether a variable is at its least, where a dtype, a layout or a switch has 1.
const AT_LEAST: f64 = 0.5;
/// What is left of a mark's worth when it is paired with which tensors are large.
const PAIRED: f64 = 0.3;
/// A counter that steps past the end overflows this far before its limit.
const LAST_STEP: i128 = 1 << 12;

pub struct Marks {
    /// Each size or offset with a boundary that it has passed.
    pub crossings: Vec<Mark>,
    /// The type, the switches and the layouts, all of which choose the kernel. None unless a tensor is large.
    pub manner: Vec<Mark>,
    /// Which tensors are large, and which empty. Code often checks one of them and not another.
    large: u64,
    /// Its kernels may not even run.
    pub has_empty: bool,
    pub has_large: bool,
    /// The op works along no dim longer than 1, so it may be a mere copy, or have nothing to do.
    pub is_trivial: bool,
    pub bytes: u64,
    /// Its time, roughly, as a multiple of the least.
    pub cost: f64,
}

pub fn hash(of: impl Hash) -> u64 {
    FxBuildHasher.hash_one(of)
}

struct Crossings {
    boundaries: [i128; 2],
    found: Vec<Mark>,
}

impl Crossings {
    /// Adds each boundary that an index as high as `last` has reached.
    fn add(&mut self, of: impl Hash, last: i128, worth: f64) {
        let reached = self.boundaries.into_iter().zip([1.0, HIGHER]).filter(|(boundary, _)| last >= *boundary);
        self.found.extend(reached.map(|(boundary, share)| (hash((&of, boundary)), worth * share)));
    }

    fn add_quantities(&mut self, space: &Space, sizes: &Sizes) {
        for (index, quantity) in space.quantities.iter().enumerate() {
            let value = quantity.value(sizes).unwrap_or(0);
            let worth = match quantity.subject {
                Subject::Elements | Subject::Product | Subject::Bytes => continue,
                Subject::Var if space.schema().vars[quantity.vars.trailing_zeros() as usize].is_dim => DIM,
                Subject::Var => PARAMETER,
                Subject::Grid if quantity.is_short_axis => SHORT_AXIS,
                Subject::Grid => LONG_AXIS,
                Subject::Span | Subject::Range | Subject::Derived => DERIVED,
            };
            self.add(index, value - 1, worth);
            if quantity.is_short_axis && value >= 1 << 16 {
                self.found.push((hash(index), worth));
            } else if quantity.subject == Subject::Var && ((1 << 31) - LAST_STEP..1 << 31).contains(&value) {
                self.found.push((hash(index), worth * JUST_SHORT));
            }
        }
    }

    /// Returns the number of its elements.
    fn add_tensor(&mut self, index: usize, shape: &[u64]) -> i128 {
        let product = |axes: &[u64]| i128::from(axes.iter().fold(1, |all: u64, &n| all.saturating_mul(n)));
        let numel = product(shape);
        self.add(("all", index), numel - 1, TENSOR);
        // A long dim is often refused, or cut to 32 bits, before anything is multiplied by it. So it does not
        // stand for a product of shorter ones.
        let is_spread = shape.iter().all(|&n| i128::from(n) < self.boundaries[0] - LAST_STEP);
        self.add(("spread", index), if is_spread { numel - 1 } else { 0 }, SPREAD);
        // Code for 32-bit offsets is often chosen up to the boundary, and may count in bytes.
        if (self.boundaries[0] / 2 + 1..=self.boundaries[0]).contains(&numel) {
            self.found.push((hash(("near", index)), NEARLY_LARGE));
        }
        // Slices of one element say nothing of how a kernel steps from slice to slice.
        for axis in (1..shape.len()).filter(|&axis| product(&shape[axis..]) > 1) {
            let [count, length] = [&shape[..axis], &shape[axis..]].map(product);
            self.add(("count", index, axis), count - 1, SLICE_COUNT);
            self.add(("length", index, axis), length - 1, SLICE);
            self.add(("spread", index, axis), if is_spread { length - 1 } else { 0 }, SLICE);
            self.add(("last", index, axis, is_spread), numel - length, LAST_SLICE);
        }
        numel
    }

    /// Returns whether any stride reaches a boundary.
    fn add_strides(&mut self, space: &Space, case: &Case) -> bool {
        let (before, mut plain) = (self.found.len(), space.leading_inputs());
        plain.retain(|&lead| case.tensors.get_index(lead).is_some_and(|(_, it)| it.layout.is_row_major()));
        for (name, tensor) in &case.tensors {
            // Such a case may get the kernel that is meant for small, dense tensors.
            plain.iter().for_each(|lead| self.add((lead, name), i128::from(tensor.layout.span()) - 1, BESIDE_PLAIN));
            for (axis, (&n, &stride)) in tensor.layout.shape.iter().zip(&tensor.layout.strides).enumerate() {
                self.add((name, axis), (i128::from(n) - 1) * i128::from(stride), STRIDE);
            }
        }
        self.found.len() > before
    }
}

fn sort_of(layout: &Layout) -> impl Hash {
    let (style, innermost) = (layout.style(), layout.nesting().pop().filter(|_| !layout.is_row_major()));
    (style.is_sliced(), style.is_broadcast(), innermost)
}

fn manner(schema: &Schema, case: &Case, sizes: &Sizes) -> impl Iterator<Item = Mark> {
    let vars = schema.vars.iter().zip(&sizes.0).map(|(var, &value)| match var.is_switch() {
        true => (hash((&var.name, value)), 1.0),
        false => (hash((&var.name, value > var.min.max(var.is_dim.into()).into())), AT_LEAST),
    });
    let layouts = case.tensors.iter().map(|(name, tensor)| hash((name, sort_of(&tensor.layout))));
    vars.chain(layouts.chain([hash(case.dtype)]).map(|own| (own, 1.0)))
}

impl Marks {
    pub fn of(space: &Space, scale: Option<Scale>, case: &Case, sizes: &Sizes) -> Self {
        let (boundaries, unit) = match scale {
            Some(Scale::Huge | Scale::Far) => ([1 << 31, 1 << 32], 2f64.powi(31)),
            _ => ([1 << 16, 1 << 24], 2f64.powi(22)),
        };
        let (schema, mut crossings) = (space.schema(), Crossings { boundaries, found: Vec::new() });
        crossings.add_quantities(space, sizes);
        // No offset into a broadcast tensor is large, however many elements it seems to have.
        let stored = schema.tensors.iter().map(|decl| match case.tensors.get(&decl.name) {
            Some(tensor) => tensor.layout.stored_extents().collect(),
            None => sizes.shape(decl),
        });
        let numels = Vec::from_iter(stored.enumerate().map(|(index, shape)| crossings.add_tensor(index, &shape)));
        let has_large = scale == Some(Scale::Far) && crossings.add_strides(space, case)
            || numels.iter().any(|&numel| numel > boundaries[0] / 2);
        let manner = manner(schema, case, sizes).filter(|_| has_large);
        let large = Vec::from_iter(numels.iter().map(|&numel| (numel > boundaries[0], numel == 0)));
        let (bytes, work) = (schema.bytes(sizes), schema.work(sizes).unwrap_or(0));
        Self {
            crossings: crossings.found,
            manner: manner.map(|(own, worth)| (hash((own, boundaries)), worth)).collect(),
            large: hash((large, scale.map(|scale| scale as u8))),
            has_empty: numels.contains(&0),
            has_large,
            is_trivial: space.working_dims.iter().map(|&dim| sizes.0[dim]).max() == Some(1),
            bytes,
            cost: 1.0 + (bytes as f64 / 6.0 + work as f64 / 8.0) / unit,
        }
    }

    /// Each of these marks with which tensors are large.
    pub fn paired(&self, marks: &[Mark]) -> impl Iterator<Item = Mark> {
        marks.iter().map(|(own, worth)| (hash((own, self.large)), worth * PAIRED))
    }

    /// Each crossing, as one that this kernel makes.
    pub fn in_kernel(&self, kernel: u64) -> impl Iterator<Item = Mark> {
        self.crossings.iter().map(move |(own, worth)| (hash((kernel, own)), *worth))
    }

    pub fn has_crossed(&self, crossing: &u64) -> bool {
        self.crossings.iter().any(|(own, _)| own == crossing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::given::build_case;
    use crate::target::{Observed, Target, TargetSpec, built_in};

    /// Of a `flip` with one kernel on a grid's x axis and one on its y axis.
    fn marks(scale: Scale, [outer, length]: [u64; 2], x_strides: Option<[u64; 3]>) -> Marks {
        let [x, y] = ["ceil_div(outer, 8)", "ceil_div(length, 8)"].map(String::from);
        let observed = Observed { grids: vec![x, y.clone()], short_axes: vec![y], ..Observed::default() };
        let spec = TargetSpec { observed, ..built_in(|name| name == "torch/flip").unwrap()[0].spec.clone() };
        let space = &Space::of(&Target::new(spec, None).unwrap()).unwrap();
        let sizes = [("outer", outer), ("length", length), ("inner", 1)].map(|(dim, n)| (dim.into(), n.to_string()));
        let mut case = build_case(space, &sizes, &[], 0).unwrap();
        x_strides.inspect(|strides| case.tensors["x"].layout.strides = strides.to_vec());
        Marks::of(space, Some(scale), &case, &space.manifest.admit(&case).ok().unwrap())
    }

    #[test]
    fn only_a_short_axis_of_a_grid_has_a_boundary_at_65536() {
        assert!(marks(Scale::Huge, [1 << 20, 1], None).crossings.is_empty());
        let short = marks(Scale::Huge, [1, 1 << 20], None);
        assert_eq!((short.crossings.len(), short.manner.len()), (1, 0));
    }

    #[test]
    fn a_long_dim_does_not_stand_for_a_product_of_shorter_ones() {
        let [long, product] = [[2, 1 << 31], [1 << 16, 1 << 16]].map(|sizes| marks(Scale::Huge, sizes, None));
        let spread = hash((("spread", 0usize), 1i128 << 31));
        assert!(product.has_crossed(&spread) && !long.has_crossed(&spread));
    }

    #[test]
    fn a_broadcast_tensor_crosses_no_boundary() {
        let has_x =
            |strides| marks(Scale::Huge, [1 << 16, 40_000], strides).has_crossed(&hash((("all", 0usize), 1i128 << 31)));
        assert!(has_x(None) && !has_x(Some([0, 1, 1])));
    }

    #[test]
    fn a_long_stride_beside_a_plain_first_input_or_gradient_is_a_crossing_of_its_own() {
        let space = &Space::of(&built_in(|name| name == "torch/flip").unwrap()[0]).unwrap();
        let crossings = |stretched: &[&str]| {
            let mut case = build_case(space, &[("outer".into(), "2".into())], &[], 0).unwrap();
            stretched.iter().for_each(|&name| case.tensors[name].layout.strides[0] = 1 << 31);
            Marks::of(space, Some(Scale::Far), &case, &space.manifest.admit(&case).ok().unwrap())
        };
        let both = crossings(&["x", "grad_y"]);
        for alone in ["x", "grad_y"] {
            assert!(crossings(&[alone]).crossings.iter().any(|(own, _)| !both.has_crossed(own)), "{alone}");
        }
    }

    #[test]
    fn each_long_stride_of_a_small_tensor_is_a_crossing_of_its_own() {
        let [outer, inner] = [[1 << 31, 1, 1], [1, 1 << 31, 1]].map(|strides| marks(Scale::Far, [2, 2], Some(strides)));
        assert!(outer.crossings.iter().any(|(own, _)| !inner.has_crossed(own)) && !outer.manner.is_empty());
        assert!(marks(Scale::Far, [2, 2], None).crossings.is_empty());
    }
}
