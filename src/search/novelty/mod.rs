//! Which of many large cases to run, where there is time for only a few: the one that crosses boundaries which
//! the target has yet to be taken across, and costs little.

mod marks;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::generate::Scale;
use super::space::Space;
use crate::model::case::Case;
use crate::model::verdict::{Kind, Verdict};
use marks::{Mark, Marks, hash};

/// What is left of a mark's worth each time that a case has it.
const DECAY: f64 = 0.15;
/// The worth of a case's crossings is divided by this power of their sum. Many at once check more, and at 0 the
/// first defect among them would hide the others.
const BREADTH: f64 = 0.6;
/// A case's worth is divided by this power of its cost.
const THRIFT: f64 = 0.45;
/// What is left of the worth of a case that is likely to meet an obstacle, for each case that has met it.
const SHUNNED: f64 = 0.3;
/// What is left of the worth of a case with an empty tensor, unless it is the first to have one beside a large one.
const EMPTY: f64 = 0.1;
/// The same for a case in which the op has next to nothing to do, if others cross all of its boundaries.
const TRIVIAL: f64 = 0.35;
/// A case of this size that is skipped has not fitted. A smaller one says nothing of how much does.
const MUCH_MEMORY: u64 = 8 << 30;
/// Where a case's kernels are known, this much of its crossings' worth lies in being new to one of them.
const BY_KERNEL: f64 = 0.5;
/// A kernel that more targets launch, such as a copy, counts for less.
const FEW_SHARERS: f64 = 6.0;

/// A case to choose from, with what a dry run has shown of it.
pub struct Candidate {
    pub case: Case,
    /// Known only if its host code takes it, and all of its launches are accepted.
    kernels: Option<Vec<Mark>>,
}

impl Candidate {
    /// Each kernel comes with the number of targets that launch it.
    pub fn launching<'a>(case: Case, kernels: impl Iterator<Item = (&'a String, f64)>) -> Self {
        let kernels = kernels.map(|(kernel, sharers)| (hash(kernel), (FEW_SHARERS / sharers).min(1.0)));
        Self { case, kernels: Some(kernels.collect()) }
    }
}

impl From<Case> for Candidate {
    fn from(case: Case) -> Self {
        Self { case, kernels: None }
    }
}

/// What a target's large cases have been like so far.
#[derive(Default)]
pub struct Novelty {
    counts: FxHashMap<u64, i32>,
    obstacles: Vec<Obstacle>,
    /// The bytes of the smallest case that did not fit.
    too_many_bytes: Option<u64>,
    has_had_empty_beside_large: bool,
}

/// What has kept cases from passing: a stated limit, a defect or a timeout.
struct Obstacle {
    cause: u64,
    /// The crossings that all of those cases have had.
    suspects: Vec<u64>,
    cases: u32,
    /// A dry run would have met it too.
    is_on_host: bool,
    kernel: Option<u64>,
}

impl Obstacle {
    /// How likely a case is to get past it.
    fn hope(&self, marks: &Marks, candidate: &Candidate) -> f64 {
        let is_elsewhere = |all: &[Mark]| self.kernel.is_some_and(|kernel| all.iter().all(|(own, _)| *own != kernel));
        if candidate.kernels.as_deref().is_some_and(|all| self.is_on_host || is_elsewhere(all)) {
            return 1.0;
        }
        let shared = self.suspects.iter().filter(|own| marks.has_crossed(own)).count();
        SHUNNED.powf(f64::from(self.cases) * (shared as f64 / self.suspects.len() as f64).powi(2))
    }
}

impl Novelty {
    /// The first of those that are worth most.
    pub fn choose(&self, space: &Space, scale: Option<Scale>, mut candidates: Vec<Candidate>) -> Option<Case> {
        if candidates.len() > 1 {
            self.rank(space, scale, &mut candidates);
        }
        candidates.into_iter().next().map(|best| best.case)
    }

    /// Puts those that are worth most first.
    pub fn rank(&self, space: &Space, scale: Option<Scale>, candidates: &mut Vec<Candidate>) {
        let marks = |Candidate { case, .. }: &Candidate| {
            space.manifest.admit(case).ok().map(|sizes| Marks::of(space, scale, case, &sizes))
        };
        let marks: Vec<_> = candidates.par_iter().map(marks).collect();
        let working = marks.iter().flatten().filter(|marks| !(marks.is_trivial || marks.has_empty));
        let crossed = FxHashSet::from_iter(working.flat_map(|marks| &marks.crossings).map(|(own, _)| *own));
        let with_worth = |(candidate, marks): (Candidate, &Option<Marks>)| {
            let worth = |marks: &Marks| {
                let gives_way = marks.is_trivial && marks.crossings.iter().all(|(own, _)| crossed.contains(own));
                self.worth(marks, &candidate) * if gives_way { TRIVIAL } else { 1.0 }
            };
            (marks.as_ref().map_or(0.0, worth), candidate)
        };
        let mut ranked: Vec<_> = candidates.par_drain(..).zip(&marks).map(with_worth).collect();
        ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        candidates.extend(ranked.into_iter().map(|(_, candidate)| candidate));
    }

    fn worth(&self, marks: &Marks, candidate: &Candidate) -> f64 {
        if marks.crossings.is_empty() {
            return 0.0;
        }
        let left = |(mark, worth): Mark| worth * DECAY.powi(self.counts.get(&mark).copied().unwrap_or(0));
        let whole = |own: &[Mark]| own.iter().map(|(_, worth)| worth).sum::<f64>().max(1.0);
        let all_left = |own: &[Mark]| own.iter().copied().chain(marks.paired(own)).map(left).sum::<f64>();
        let breadth = whole(&marks.crossings).powf(BREADTH);
        let crossings = all_left(&marks.crossings) / breadth;
        let manner = all_left(&marks.manner) / whole(&marks.manner);
        let in_kernel = |&(kernel, share): &Mark| share * marks.in_kernel(kernel).map(left).sum::<f64>() / breadth;
        let by_kernel = candidate.kernels.iter().flatten().map(in_kernel).reduce(f64::max);
        let crossings = by_kernel.map_or(crossings, |own| BY_KERNEL * own + (1.0 - BY_KERNEL) * crossings);
        let may_not_fit = self.too_many_bytes.is_some_and(|bytes| marks.bytes >= bytes / 8 * 7);
        let may_not_run = marks.has_empty && (self.has_had_empty_beside_large || !marks.has_large);
        let doubts = [may_not_fit.then_some(SHUNNED), may_not_run.then_some(EMPTY)].into_iter().flatten();
        let hope: f64 = self.obstacles.iter().map(|obstacle| obstacle.hope(marks, candidate)).chain(doubts).product();
        (crossings + manner) * hope / marks.cost.powf(THRIFT)
    }

    /// A case that did not pass has checked none of its crossings, and one just like it would not either.
    pub fn add(&mut self, space: &Space, scale: Option<Scale>, case: &Case, verdict: &Verdict, kernels: &[String]) {
        let Ok(sizes) = space.manifest.admit(case) else { return };
        let marks = Marks::of(space, scale, case, &sizes);
        self.has_had_empty_beside_large |= marks.has_empty && marks.has_large;
        let cause = match verdict {
            Verdict::Pass(_) => None,
            // A backward pass that raises hides nothing of the forward pass, and costs no fault.
            Verdict::Fail(failure) if failure.kind == Kind::Exception && failure.is_backward() => None,
            Verdict::Fail(it) => Some(hash((it.kind, &it.kernel, &it.signature, it.is_backward()))),
            Verdict::Skip(_) if marks.bytes > MUCH_MEMORY => {
                self.too_many_bytes = self.too_many_bytes.into_iter().chain([marks.bytes]).min();
                return;
            }
            Verdict::Skip(why) | Verdict::Refused(why) | Verdict::Inconclusive(why) => Some(hash(why)),
        };
        let by_kernel = kernels.iter().flat_map(|kernel| marks.in_kernel(hash(kernel)));
        let checked = marks.crossings.iter().chain(&marks.manner).copied().chain(marks.paired(&marks.manner));
        let checked = checked.chain(by_kernel);
        let tried = checked.filter(|_| cause.is_none() && !marks.has_empty).chain(marks.paired(&marks.crossings));
        tried.for_each(|(mark, _)| *self.counts.entry(mark).or_default() += 1);
        if let Some(cause) = cause.filter(|_| !marks.crossings.is_empty()) {
            self.add_obstacle(cause, &marks, verdict);
        }
    }

    fn add_obstacle(&mut self, cause: u64, marks: &Marks, verdict: &Verdict) {
        let is_same =
            |known: &&mut Obstacle| known.cause == cause && known.suspects.iter().any(|it| marks.has_crossed(it));
        if let Some(known) = self.obstacles.iter_mut().find(is_same) {
            known.suspects.retain(|own| marks.has_crossed(own));
            known.cases += 1;
        } else {
            let suspects = marks.crossings.iter().map(|(own, _)| *own).collect();
            let is_on_host = matches!(verdict, Verdict::Refused(_))
                || verdict.failure().is_some_and(|failure| matches!(failure.kind, Kind::Launch | Kind::Exception));
            let kernel = verdict.failure().and_then(|failure| failure.kernel.as_ref()).map(hash);
            self.obstacles.push(Obstacle { cause, suspects, cases: 1, is_on_host, kernel });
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
            let candidates = (0..among).map(|nth| series.alternative(space, index, nth).unwrap().into()).collect();
            let case = novelty.choose(space, limits.scale, candidates).unwrap();
            novelty.add(space, limits.scale, &case, &verdict(&case), &[]);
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
    fn only_the_first_case_with_an_empty_tensor_beside_a_large_one_is_as_good_as_another() {
        let space = &Space::of(&crate::target::built_in(|name| name == "torch/repeat_interleave").unwrap()[0]).unwrap();
        let case = |dim: &str| {
            let sizes = [("outer", "1"), ("length", "1"), ("inner", "1"), ("repeats", "0")];
            let sizes = sizes.map(|(name, n)| (name.into(), if name == dim { "2147483649" } else { n }.into()));
            crate::search::given::build_case(space, &sizes, &[], 0).unwrap()
        };
        let marks =
            Marks::of(space, Some(Scale::Huge), &case("inner"), &space.manifest.admit(&case("inner")).ok().unwrap());
        let mut novelty = Novelty::default();
        let first = novelty.worth(&marks, &case("inner").into());
        novelty.add(space, Some(Scale::Huge), &case("outer"), &Verdict::Pass(Default::default()), &[]);
        assert!(novelty.worth(&marks, &case("inner").into()) <= EMPTY * first && first > 0.0);
    }

    #[test]
    fn a_case_that_launches_another_kernel_is_new_again_and_clear_of_the_first_ones_fault() {
        let space = &Space::of(&crate::target::built_in(|name| name == "torch/flip").unwrap()[0]).unwrap();
        let sizes = [("outer", "2147483649"), ("length", "1"), ("inner", "1")].map(|(dim, n)| (dim.into(), n.into()));
        let case = crate::search::given::build_case(space, &sizes, &[], 0).unwrap();
        let marks = Marks::of(space, Some(Scale::Huge), &case, &space.manifest.admit(&case).ok().unwrap());
        let worths = |verdict: Verdict| {
            let mut novelty = Novelty::default();
            novelty.add(space, Some(Scale::Huge), &case, &verdict, &["old".into()]);
            [("old", 1.0), ("new", 100.0), ("new", 1.0)].map(|(kernel, sharers)| {
                novelty.worth(&marks, &Candidate::launching(case.clone(), [(&kernel.into(), sharers)].into_iter()))
            })
        };
        let [old, shared, new] = worths(Verdict::Pass(Default::default()));
        assert!(new > 1.5 * old && new > 1.5 * shared, "{old} {shared} {new}");
        let [old, _, new] =
            worths(Failure { kernel: Some("old".into()), ..Failure::new(Kind::OutOfBounds, "") }.into());
        assert!(new > 3.0 * old, "{old} {new}");
        let [old, _, new] = worths(Verdict::Refused("too large".into()));
        assert_eq!(old, new);
    }

    #[test]
    fn a_case_in_which_the_op_has_work_to_do_goes_before_a_cheaper_one_in_which_it_has_none() {
        let space = &Space::of(&crate::target::built_in(|name| name == "torch/flip").unwrap()[0]).unwrap();
        let case = |length: &str| {
            let sizes = [("outer", "1"), ("length", length), ("inner", "2147483649")];
            crate::search::given::build_case(space, &sizes.map(|(dim, n)| (dim.into(), n.into())), &[], 0).unwrap()
        };
        let mut novelty = Novelty::default();
        // With this, the longer one crosses nothing new either.
        novelty.add(space, Some(Scale::Huge), &case("2"), &Verdict::Pass(Default::default()), &[]);
        let chosen = novelty.choose(space, Some(Scale::Huge), vec![case("1").into(), case("2").into()]);
        assert_eq!(chosen.unwrap().dims["length"], 2);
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
    fn a_size_that_ran_out_of_memory_is_avoided() {
        fn is_heavy(case: &Case) -> bool {
            case.tensors.values().map(|it| it.layout.span() * it.dtype.size()).sum::<u64>() > 20 << 30
        }
        let verdict = |case: &Case| match is_heavy(case) {
            true => Verdict::Skip("out of memory".into()),
            false => Verdict::Pass(Default::default()),
        };
        let late = |verdict| (0..8).flat_map(|seed| search(seed, 64, verdict).split_off(6)).filter(is_heavy).count();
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
