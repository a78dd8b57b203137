//! Which of many large cases to run, where there is time for only a few: the one that crosses boundaries which
//! the target has yet to be taken across, and costs little.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::generate::Scale;
use super::space::{Space, Subject};
use crate::model::case::Case;
use crate::model::op::Sizes;
use crate::model::tensor::Layout;
use crate::model::verdict::{Kind, Verdict};

/// What is left of a mark's worth each time that a case has it.
const DECAY: f64 = 0.15;
/// The worth of a case's crossings is divided by this power of their count. Many at once check more, and at 0 the
/// first defect among them would hide the others.
const BREADTH: f64 = 0.7;
/// What is left of a case's worth if it has all the crossings of an earlier one that failed or was too slow.
const SHUNNED: f64 = 0.3;
/// The same if it is likely to be refused.
const HOPELESS: f64 = 0.05;
/// A counter that steps past the end overflows this far before its limit.
const LAST_STEP: i128 = 1 << 12;
/// From this much work on, more and more cases run into their timeout.
const RISKY_WORK: f64 = (1u64 << 34) as f64;

/// What a target's large cases have been like so far.
#[derive(Default)]
pub struct Novelty {
    counts: FxHashMap<u64, i32>,
    /// The crossings of each case that neither passed nor was refused.
    stopped: Vec<Vec<u64>>,
    /// For each stated limit, the crossings that all cases have had which met it. What lies just within is worth most.
    limits: FxHashMap<String, Vec<u64>>,
}

/// What sets a case apart, as hashes.
struct Marks {
    /// Each size or offset with a boundary that it has reached.
    crossings: Vec<u64>,
    /// Which tensors are large, and which empty. Code often checks one of them and not another.
    large: u64,
    /// Its kernels may not even run.
    has_empty: bool,
    /// The type, the switches and the layouts, all of which choose the kernel.
    manner: Vec<u64>,
    /// Its time, roughly, as a multiple of the least.
    cost: f64,
}

fn mark(of: impl Hash) -> u64 {
    FxBuildHasher.hash_one(of)
}

/// For each axis: how many slices lie before it, how long one is, and where the last one starts.
fn offsets(shape: &[u64]) -> impl Iterator<Item = u64> {
    let product = |axes: &[u64]| axes.iter().fold(1, |all: u64, &n| all.saturating_mul(n));
    let at = move |axis| [product(&shape[..axis]), product(&shape[axis..])];
    (1..shape.len())
        .map(at)
        .flat_map(move |[count, length]| [count, length, count.saturating_sub(1).saturating_mul(length)])
}

fn sort_of(layout: &Layout) -> impl Hash {
    let (style, innermost) = (layout.style(), layout.nesting().pop().filter(|_| !layout.is_row_major()));
    (style.is_sliced(), style.is_broadcast(), innermost)
}

impl Marks {
    fn of(space: &Space, scale: Option<Scale>, case: &Case, sizes: &Sizes) -> Self {
        let (schema, mut crossings, mut large) = (space.schema(), Vec::new(), Vec::new());
        let (levels, unit): ([i128; 2], f64) = match scale {
            Some(Scale::Huge) => ([1 << 31, 1 << 32], 2f64.powi(31)),
            _ => ([1 << 16, 1 << 24], 2f64.powi(22)),
        };
        let reached = |value: i128| levels.into_iter().filter(move |&level| value >= level);
        for (index, quantity) in space.quantities.iter().enumerate() {
            let value = quantity.value(sizes).unwrap_or(0);
            let is_special = match quantity.subject {
                Subject::Elements | Subject::Product | Subject::Bytes => continue,
                Subject::Grid => value >= 1 << 16,
                Subject::Var => ((1 << 31) - LAST_STEP..1 << 31).contains(&value),
                Subject::Span | Subject::Range | Subject::Derived => false,
            };
            crossings.extend(reached(value).chain(is_special.then_some(0)).map(|level| mark((index, level))));
        }
        for (index, decl) in schema.tensors.iter().enumerate() {
            let numel = i128::from(sizes.numel(decl));
            // Code for 32-bit offsets is often chosen up to the boundary, and may count in bytes.
            let is_near = (levels[0] / 2 + 1..=levels[0]).contains(&numel);
            crossings.extend(reached(numel - 1).chain(is_near.then_some(0)).map(|level| mark(("all", index, level))));
            for (which, offset) in offsets(&sizes.shape(decl)).enumerate() {
                crossings.extend(reached(offset.into()).map(|level| mark((index, which, level))));
            }
            large.push((numel > levels[0], numel == 0));
        }
        let vars = schema.vars.iter().zip(&sizes.0);
        let switches = vars.filter(|(var, _)| var.is_switch()).map(|(var, value)| mark((&var.name, value)));
        let layouts = case.tensors.iter().map(|(name, tensor)| mark((name, sort_of(&tensor.layout))));
        let (bytes, work) = (schema.bytes(sizes) as f64, schema.work(sizes).unwrap_or(0) as f64);
        Self {
            crossings,
            has_empty: large.iter().any(|(_, is_empty)| *is_empty),
            large: mark(large),
            manner: switches.chain(layouts).chain([mark(case.dtype)]).map(|own| mark((own, levels))).collect(),
            cost: 1.0 + (bytes / 6.0 + work / 2.0) / unit + (work / RISKY_WORK).powi(3),
        }
    }

    /// Each of these marks with which tensors are large.
    fn paired(&self, marks: &[u64]) -> impl Iterator<Item = u64> {
        marks.iter().map(|own| mark((own, self.large)))
    }
}

impl Novelty {
    /// The first of those that are worth most.
    pub fn choose(&self, space: &Space, scale: Option<Scale>, cases: impl Iterator<Item = Case>) -> Option<Case> {
        let worth = |case: &Case| {
            let marks = space.manifest.admit(case).map(|sizes| Marks::of(space, scale, case, &sizes));
            marks.map_or(0.0, |marks| self.worth(&marks))
        };
        cases.map(|case| (worth(&case), case)).min_by(|(a, _), (b, _)| b.total_cmp(a)).map(|(_, case)| case)
    }

    fn worth(&self, marks: &Marks) -> f64 {
        if marks.crossings.is_empty() {
            return 0.0;
        }
        let left = |mark: u64| DECAY.powi(self.counts.get(&mark).copied().unwrap_or(0));
        let [crossings, manner] = [(&marks.crossings, BREADTH), (&marks.manner, 1.0)].map(|(own, power)| {
            own.iter().copied().chain(marks.paired(own)).map(left).sum::<f64>() / (own.len() as f64).powf(power)
        });
        let shared = |theirs: &Vec<u64>| {
            theirs.iter().filter(|crossing| marks.crossings.contains(crossing)).count() as f64 / theirs.len() as f64
        };
        let repeats = self.stopped.iter().map(shared).sum();
        let meets = |limit: &Vec<u64>| !limit.is_empty() && limit.iter().all(|own| marks.crossings.contains(own));
        let hope = if self.limits.values().any(meets) { HOPELESS } else { 1.0 };
        (crossings + manner) * hope * SHUNNED.powf(repeats) / marks.cost.sqrt()
    }

    /// A case that did not pass has checked none of its crossings, and one just like it would not either.
    pub fn add(&mut self, space: &Space, scale: Option<Scale>, case: &Case, verdict: &Verdict) {
        let Ok(sizes) = space.manifest.admit(case) else { return };
        let marks = Marks::of(space, scale, case, &sizes);
        // A backward pass that raises hides nothing of the forward pass, and costs no fault.
        let raised_late =
            verdict.failure().is_some_and(|failure| failure.kind == Kind::Exception && failure.is_backward());
        let has_passed = raised_late || matches!(verdict, Verdict::Pass(_));
        let checked = marks.crossings.iter().chain(&marks.manner).copied().chain(marks.paired(&marks.manner));
        let tried = checked.filter(|_| has_passed && !marks.has_empty).chain(marks.paired(&marks.crossings));
        tried.for_each(|mark| *self.counts.entry(mark).or_default() += 1);
        if let Verdict::Refused(why) = verdict {
            let limit = self.limits.entry(why.clone()).or_insert_with(|| marks.crossings.clone());
            limit.retain(|crossing| marks.crossings.contains(crossing));
        } else if !has_passed && !marks.crossings.is_empty() {
            self.stopped.push(marks.crossings);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::verdict::Failure;
    use crate::search::generate::{Limits, Series};

    /// Twelve huge cases, each chosen from `among`.
    fn search(seed: u64, among: u64, verdict: fn(&Case) -> Verdict) -> Vec<Case> {
        let space = &Space::of(&crate::target::built_in(|name| name == "torch/cat").unwrap()[0]).unwrap();
        let limits = Limits { max_memory: 40 << 30, scale: Some(Scale::Huge) };
        let (series, mut novelty) = (Series { seed, limits, parents: Default::default() }, Novelty::default());
        let run = |index| {
            let candidates = (0..among).map(|nth| series.alternative(space, index, nth).unwrap());
            let case = novelty.choose(space, limits.scale, candidates).unwrap();
            novelty.add(space, limits.scale, &case, &verdict(&case));
            case
        };
        (0..12).map(run).collect()
    }

    #[test]
    fn chosen_cases_take_more_dims_past_2_31_than_random_ones() {
        let crossed = |among| -> usize {
            let long = |case: Case| case.dims.into_iter().filter(|(_, n)| *n >= 1 << 31).map(|(name, _)| name);
            let of = |seed| search(seed, among, |_| Verdict::Pass(Default::default())).into_iter().flat_map(long);
            (0..8).map(|seed| BTreeSet::from_iter(of(seed)).len()).sum()
        };
        let (random, chosen) = (crossed(1), crossed(64));
        assert!(4 * chosen > 5 * random, "{random} {chosen}");
    }

    #[test]
    fn a_stated_limit_is_learnt_from_a_few_refusals() {
        let is_refused = |case: &Case| case.tensors["y"].layout.numel() > 1 << 31;
        let verdict = |case: &Case| match case.tensors["y"].layout.numel() > 1 << 31 {
            true => Verdict::Refused("too large".into()),
            false => Verdict::Pass(Default::default()),
        };
        let late = |verdict| (0..8).flat_map(|seed| search(seed, 64, verdict).split_off(6)).filter(is_refused).count();
        let (told, untold) = (late(verdict), late(|_| Verdict::Pass(Default::default())));
        assert!(2 * told < untold, "{told} {untold}");
    }

    #[test]
    fn an_exception_in_the_backward_pass_does_not_steer_the_search() {
        let raised = |_: &Case| Failure::new(Kind::Exception, "").of("grad_x").into();
        assert_eq!(search(1, 64, raised), search(1, 64, |_| Verdict::Pass(Default::default())));
        assert_ne!(search(1, 64, raised), search(1, 64, |_| Failure::new(Kind::Exception, "").of("y").into()));
    }

    #[test]
    fn a_failure_is_seldom_repeated() {
        fn verdict(case: &Case) -> Verdict {
            match case.tensors["x"].layout.numel() > 1 << 31 {
                true => Failure::new(Kind::OutOfBounds, "").into(),
                false => Verdict::Pass(Default::default()),
            }
        }
        let failing = |cases: Vec<Case>| cases.iter().filter(|case| verdict(case).failure().is_some()).count();
        let count = |verdict| (0..8).map(|seed| failing(search(seed, 64, verdict))).sum::<usize>();
        let (told, untold) = (count(verdict), count(|_| Verdict::Pass(Default::default())));
        assert!(told >= 8 && told < untold, "{told} {untold}");
    }
}
