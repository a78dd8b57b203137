//! Parts of a case that are cases of their own, so that a reference which computes whole outputs
//! can check a huge one.
//!
//! A part has fewer positions along some dims. Where it lies in each tensor follows from the
//! shape formulas: dropping the first positions of a dim drops as many from the front of an axis
//! as the axis gets shorter.

use std::ops::Range;

use crate::model::case::Case;
use crate::model::formula::Formula;
use crate::model::op::{Sizes, TensorDecl};
use crate::model::tensor::{mix, unravel};
use crate::model::verdict::Effort;
use crate::target::manifest::{Cut, Manifest};

/// The elements and the operations in a part that costs next to nothing.
const CHEAP: Budget = Budget { elements: 1 << 15, work: 1 << 21 };

#[derive(Clone, Copy)]
struct Budget {
    elements: u64,
    work: u64,
}

#[derive(Debug)]
pub struct Part {
    pub sizes: Sizes,
    /// For each variable, the position in the whole case of the part's first.
    pub firsts: Vec<u64>,
    /// For each input and output, and each of its axes.
    pub slices: Vec<Vec<Range<u64>>>,
    /// The outputs that agree with the whole case's, and where, counted from the start of the slice.
    pub kept: Vec<(usize, Vec<Range<u64>>)>,
}

pub(super) fn lengths(block: &[Range<u64>]) -> Vec<u64> {
    block.iter().map(|axis| axis.end - axis.start).collect()
}

impl Part {
    pub fn kept_of(&self, output: usize) -> Option<&[Range<u64>]> {
        self.kept.iter().find(|(own, _)| *own == output).map(|(_, kept)| &kept[..])
    }

    pub(super) fn covers(&self, output: usize, index: &[u64]) -> bool {
        self.kept_of(output).is_some_and(|kept| {
            let mut axes = kept.iter().zip(&self.slices[output]).zip(index);
            axes.all(|((kept, slice), i)| i.checked_sub(slice.start).is_some_and(|i| kept.contains(&i)))
        })
    }
}

/// A cut, with its formulas evaluated.
#[derive(Clone, Copy)]
struct MeasuredCut {
    var: usize,
    step: u64,
    /// A whole number of steps that covers the reach.
    margin: u64,
}

pub struct Cropper<'a> {
    manifest: &'a Manifest,
    case: &'a Case,
    sizes: &'a Sizes,
    vars: Vec<i64>,
    /// The outputs to check.
    outputs: Vec<usize>,
    cuts: &'a [Cut],
    budget: Budget,
}

impl<'a> Cropper<'a> {
    pub fn new(manifest: &'a Manifest, case: &'a Case, sizes: &'a Sizes, outputs: Vec<usize>, effort: Effort) -> Self {
        // What the CPU may spend on one part.
        let budget = match effort {
            Effort::Quick => Budget { elements: 1 << 20, work: 1 << 27 },
            Effort::Thorough => Budget { elements: 1 << 24, work: 1 << 32 },
        };
        let cuts = manifest.callable.as_ref().map_or(&[][..], |callable| &callable.cuts);
        Self { manifest, case, sizes, vars: manifest.vars_of(case), outputs, cuts, budget }
    }

    /// With other cuts than the manifest declares.
    pub(super) fn along(self, cuts: &'a [Cut]) -> Self {
        Self { cuts, ..self }
    }

    /// The part that has these positions of one dim, and all of the others.
    pub(super) fn slice(&self, var: usize, positions: Range<u64>) -> Option<Part> {
        self.part(&[MeasuredCut { var, step: 1, margin: 0 }], &[positions])
    }

    /// The whole case if the budget allows. Else, for each output: its end, its start, the places
    /// where a tensor's offsets cross 2^31 or 2^32, and a random one.
    pub fn sample(&self) -> Vec<Part> {
        if self.fits(self.sizes, self.budget) {
            return self.part(&[], &[]).into_iter().collect();
        }
        let mut points = vec![vec![u64::MAX; self.vars.len()], vec![0; self.vars.len()]];
        for decl in self.manifest.schema().operands() {
            let layout = &self.case.tensors[&decl.name].layout;
            let crossings = [1 << 31, 1 << 32].into_iter().filter(|&at| at < layout.numel());
            points.extend(crossings.map(|at| self.point(decl, &unravel(at, &layout.shape))));
        }
        let random = |(var, &n): (usize, &i64)| mix(self.case.digest(), var as u64) % n.max(1) as u64;
        points.push(self.vars.iter().enumerate().map(random).collect());

        let mut parts: Vec<Part> = Vec::new();
        for &output in &self.outputs {
            let Some((cuts, lengths)) = self.plan(output) else { continue };
            for part in points.iter().filter_map(|point| self.around(&cuts, &lengths, point)) {
                if !parts.iter().any(|known| known.slices == part.slices) {
                    parts.push(part);
                }
            }
        }
        parts
    }

    /// Adds a part for this row-major position of an output, unless one of `parts` has it.
    pub(super) fn cover(&self, parts: &mut Vec<Part>, (output, flat): (usize, u64)) {
        let shape = self.sizes.shape(&self.manifest.schema().tensors[output]);
        let index = &unravel(flat, &shape)[..shape.len()];
        if !parts.iter().any(|part| part.covers(output, index)) {
            parts.extend(self.holding(output, index));
        }
    }

    /// A part in which this element of an output can be checked.
    pub fn holding(&self, output: usize, index: &[u64]) -> Option<Part> {
        if self.fits(self.sizes, self.budget) {
            return self.part(&[], &[]);
        }
        let (cuts, lengths) = self.plan(output)?;
        let point = self.point(&self.manifest.schema().tensors[output], index);
        self.around(&cuts, &lengths, &point).filter(|part| part.covers(output, index))
    }

    fn fits(&self, sizes: &Sizes, budget: Budget) -> bool {
        let schema = self.manifest.schema();
        schema.operands().map(|decl| sizes.numel(decl)).sum::<u64>() <= budget.elements
            && schema.work(sizes).is_ok_and(|work| work <= budget.work)
    }

    fn follows(&self, decl: &TensorDecl, axis: usize, var: usize) -> bool {
        self.manifest.schema().depends_on(&decl.shape[axis]) >> var & 1 == 1
    }

    fn has(&self, output: usize, var: usize) -> bool {
        let decl = &self.manifest.schema().tensors[output];
        (0..decl.shape.len()).any(|axis| self.follows(decl, axis, var))
    }

    /// The position along each dim that an element stands for.
    fn point(&self, decl: &TensorDecl, index: &[u64]) -> Vec<u64> {
        let shape = self.sizes.shape(decl);
        let position = |(var, &n): (usize, &i64)| {
            let axis = (0..shape.len()).find(|&axis| self.follows(decl, axis, var));
            let scaled = |axis: usize| u128::from(index[axis]) * n.max(0) as u128 / u128::from(shape[axis].max(1));
            axis.map_or(u64::MAX, |axis| scaled(axis) as u64)
        };
        self.vars.iter().enumerate().map(position).collect()
    }

    fn measure(&self, lengths: impl Iterator<Item = (usize, u64)>) -> Option<Sizes> {
        let mut vars = self.vars.clone();
        lengths.for_each(|(var, length)| vars[var] = length as i64);
        self.manifest.schema().sizes(&vars, self.case.dtype, &[]).ok()
    }

    fn measure_cut(&self, cut: &Cut) -> Option<MeasuredCut> {
        let value = |formula: &Formula| u64::try_from(formula.int(&self.sizes.0).ok()?).ok();
        let step = cut.step.as_ref().map_or(Some(1), value).filter(|&step| step > 0)?;
        let margin =
            cut.reach.as_ref().map_or(Some(0), |reach| (value(reach)?.div_ceil(step) + 1).checked_mul(step))?;
        (step.max(margin) < 1 << 40).then_some(MeasuredCut { var: cut.var, step, margin })
    }

    /// The dims that can be cut without spoiling this output, and how long each may be.
    fn plan(&self, output: usize) -> Option<(Vec<MeasuredCut>, Vec<u64>)> {
        let cuts: Vec<MeasuredCut> =
            self.cuts.iter().filter(|cut| self.has(output, cut.var)).filter_map(|cut| self.measure_cut(cut)).collect();
        let mut lengths: Vec<u64> = cuts.iter().map(|cut| self.vars[cut.var] as u64).collect();
        loop {
            let measure = |lengths: &[u64]| self.measure(cuts.iter().map(|cut| cut.var).zip(lengths.iter().copied()));
            let sizes = measure(&lengths).or_else(|| {
                // A constraint may want a multiple of something.
                lengths.iter_mut().for_each(|length| *length = 1 << (*length).max(1).ilog2());
                measure(&lengths)
            })?;
            let least = |at: usize| (4 * cuts[at].margin).max(1);
            let longest =
                (0..cuts.len()).filter(|&at| lengths[at] > least(at)).max_by_key(|&at| lengths[at] / least(at));
            match longest.filter(|_| !self.fits(&sizes, CHEAP)) {
                Some(at) => lengths[at] = (lengths[at] / 2).max(least(at)),
                None => return self.fits(&sizes, self.budget).then_some((cuts, lengths)),
            }
        }
    }

    fn around(&self, cuts: &[MeasuredCut], lengths: &[u64], point: &[u64]) -> Option<Part> {
        let stretch = |(cut, &length): (&MeasuredCut, &u64)| {
            let whole = self.vars[cut.var] as u64;
            let start = point[cut.var].saturating_sub(length / 2).min(whole - length);
            start / cut.step * cut.step..start + length
        };
        self.part(cuts, &cuts.iter().zip(lengths).map(stretch).collect::<Vec<_>>())
    }

    fn part(&self, cuts: &[MeasuredCut], stretches: &[Range<u64>]) -> Option<Part> {
        let whole = |cut: &MeasuredCut| self.vars[cut.var] as u64;
        let all = cuts.iter().zip(stretches);
        let applied: Vec<_> = all.filter(|(cut, stretch)| **stretch != (0..whole(cut))).collect();
        let with = |length: &dyn Fn(&MeasuredCut, &Range<u64>) -> u64| {
            self.measure(applied.iter().map(|(cut, stretch)| (cut.var, length(cut, stretch))))
        };
        let sizes = with(&|_, stretch| stretch.end - stretch.start)?;
        let from_start = with(&|cut, stretch| whole(cut) - stretch.start)?;
        let less_front = with(&|cut, stretch| whole(cut) - if stretch.start > 0 { cut.margin } else { 0 })?;
        let less_back = with(&|cut, stretch| whole(cut) - if stretch.end < whole(cut) { cut.margin } else { 0 })?;

        let schema = self.manifest.schema();
        let lost = |decl: &TensorDecl, in_these: &Sizes| -> Option<Vec<u64>> {
            self.sizes
                .shape(decl)
                .into_iter()
                .zip(in_these.shape(decl))
                .map(|(all, left)| all.checked_sub(left))
                .collect()
        };
        let slice = |decl: &TensorDecl| {
            let axes = lost(decl, &from_start)?.into_iter().zip(sizes.shape(decl)).zip(self.sizes.shape(decl));
            axes.map(|((start, length), all)| (start + length <= all).then_some(start..start + length)).collect()
        };
        let slices = schema.operands().map(slice).collect::<Option<_>>()?;
        let keep = |&output: &usize| {
            let decl = &schema.tensors[output];
            let margins = lost(decl, &less_front)?.into_iter().zip(lost(decl, &less_back)?);
            let axes = margins.zip(sizes.shape(decl));
            let kept = axes.map(|((front, back), length)| (front + back <= length).then(|| front..length - back));
            Some((output, kept.collect::<Option<_>>()?))
        };
        let unspoilt = self.outputs.iter().filter(|&&output| applied.iter().all(|(cut, _)| self.has(output, cut.var)));
        let kept = unspoilt.filter_map(keep).collect();
        let first = |var| applied.iter().find(|(cut, _)| cut.var == var).map_or(0, |(_, stretch)| stretch.start);
        Some(Part { sizes, firsts: (0..self.vars.len()).map(first).collect(), slices, kept })
    }
}

#[cfg(test)]
mod tests {
    use arbitrary::Unstructured;

    use super::*;
    use crate::search::generate::{Limits, Scale, bytes, generate};
    use crate::search::space::Space;
    use crate::target::built_in;

    /// Pooling's window `o` starts at `o * stride - padding`, in the part as in the whole.
    #[test]
    fn kept_windows_of_a_huge_pooling_lie_within_their_part_and_reach_both_ends() {
        let space = &Space::of(&built_in(|name| name == "torch/avg_pool1d").unwrap()[0]).unwrap();
        let (limits, budget) = (Limits { max_memory: 64 << 30, scale: Some(Scale::Huge) }, CHEAP);
        let mut slid = 0;
        for index in 0..200 {
            let case = generate(space, limits, &mut Unstructured::new(&bytes(1, index))).unwrap();
            let [size, kernel, stride, padding] =
                ["size_w", "kernel_w", "stride_w", "padding_w"].map(|name| case.var(name).unwrap());
            let (sizes, out) = (space.manifest.admit(&case).unwrap(), &case.tensors["y"].layout.shape);
            let parts =
                Cropper { budget, ..Cropper::new(&space.manifest, &case, &sizes, vec![1], Effort::Quick) }.sample();
            for part in &parts {
                let (x, y, kept) = (&part.slices[0][2], &part.slices[1][2], &part.kept_of(1).unwrap()[2]);
                assert_eq!(
                    (x.start as i64, &part.slices[0][..2]),
                    (y.start as i64 * stride, &part.slices[1][..2]),
                    "{case}"
                );
                let start = |window: u64| (y.start + window) as i64 * stride - padding;
                assert!(start(kept.start).max(0) >= x.start as i64, "{case}");
                assert!((start(kept.end - 1) + kernel).min(size) <= x.end as i64, "{case}");
                slid += usize::from(x.start > 0);
            }
            let last: Vec<u64> = out.iter().map(|n| n - 1).collect();
            let is_covered = |index: &[u64]| parts.iter().any(|part| part.covers(1, index));
            assert!(parts.is_empty() || is_covered(&[0; 3]) && is_covered(&last), "{case}");
        }
        assert!(slid > 50, "{slid}");
    }
}
