//! Targets for which a new size costs a compilation. Under `--time`, most of their cases keep the sizes that
//! compile at values that are compiled already, and vary the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Campaign, lock};
use crate::campaign::schedule::Ticket;
use crate::device::Guards;
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::tensor::DType;
use crate::model::verdict::Effort;
use crate::runner::Oracle;
use crate::search::given::build_case;
use crate::search::space::{Space, Walk};
use crate::target::Target;
use crate::target::manifest::Manifest;

/// Only cases with at most this many elements in a buffer lend their sizes to others.
const MAX_REUSED: u64 = 1 << 20;
/// What cases may spend on compiling although their sizes are pinned. `torch.compile` does so for each layout.
const FOR_LAYOUTS: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Compilations {
    compiling: Duration,
    running: Duration,
    /// The type and the variables of each case that compiled.
    compiled: Vec<(DType, Vec<i64>)>,
    /// The variables whose change compiles, once that has been probed.
    causes: Option<Vec<usize>>,
    /// For each of `compiled`, the cases that have its type and its values of those variables.
    spaces: Vec<Arc<Space>>,
    /// The part of `compiling` that went on cases from those.
    despite_pins: Duration,
    /// They have contiguous tensors only.
    is_plain: bool,
}

impl Compilations {
    /// `case` is the one that took the `compile_time`, if any did.
    pub fn add(&mut self, target: &Target, case: Option<&Case>, elapsed: Duration, compile_time: Duration) {
        self.despite_pins += compile_time * u32::from(self.causes.is_some() && self.is_over_budget());
        self.compiling += compile_time;
        self.running += elapsed.saturating_sub(compile_time);
        if let Some(case) = case.filter(|case| !compile_time.is_zero() && target.largest_buffer(case) <= MAX_REUSED) {
            self.compiled.push((case.dtype, target.manifest.vars_of(case)));
        }
    }

    /// Compiling may take half as long as running.
    fn is_over_budget(&self) -> bool {
        !self.compiled.is_empty() && 2 * self.compiling > self.running
    }
}

fn pin(manifest: &mut Manifest, causes: &[usize], is_plain: bool, (dtype, vars): &(DType, Vec<i64>)) {
    manifest.promise.dtypes = vec![*dtype];
    if is_plain {
        manifest.promise.layouts.fill_with(Default::default);
    }
    for &cause in causes {
        let var = &mut manifest.op.schema.vars[cause];
        (var.min, var.max, var.default) = (vars[cause], vars[cause], vars[cause]);
    }
}

impl Campaign<'_> {
    /// What a ticket's case is drawn from.
    pub(super) fn space_for(&self, oracle: &mut Oracle, ticket: Ticket) -> Result<Arc<Space>> {
        let (index, mut own) = (ticket.target, lock(&self.compilations[ticket.target]));
        let whole = lock(&self.state).narrowed[index].clone();
        // Under `--cases` a case depends on nothing but its index.
        if self.settings.cases.is_some() || !own.is_over_budget() {
            return Ok(whole);
        }
        let (target, own) = (&self.targets[index], &mut *own);
        if own.causes.is_none() {
            let start = Instant::now();
            let causes = self.probe_causes(oracle, index, &own.compiled[0])?;
            own.compiling += start.elapsed();
            lock(&self.state).summary.targets[index].compiles_for =
                causes.iter().map(|&var| target.schema().vars[var].name.clone()).collect();
            own.causes = Some(causes);
        }
        if !own.is_plain && own.despite_pins > FOR_LAYOUTS {
            (own.is_plain, own.spaces) = (true, Vec::new());
            lock(&self.state).summary.targets[index].compiles_for.push("layout".into());
        }
        for point in &own.compiled[own.spaces.len()..] {
            let causes = own.causes.as_deref().unwrap_or_default();
            let space = whole.narrowed(target, |manifest| pin(manifest, causes, own.is_plain, point));
            own.spaces.push(space.map_or_else(|_| whole.clone(), Arc::new));
        }
        Ok(own.spaces[ticket.index as usize % own.spaces.len()].clone())
    }

    /// Changes each variable alone. Compilers also specialise on 1 and on multiples of 16, but those few
    /// variants are soon compiled, so a variable counts only if most changes of it compile.
    fn probe_causes(&self, oracle: &mut Oracle, index: usize, (dtype, vars): &(DType, Vec<i64>)) -> Result<Vec<usize>> {
        let (target, space, mut causes) = (&self.targets[index], &self.spaces[index], Vec::new());
        for (var, declared) in target.schema().vars.iter().enumerate() {
            let wanted = match declared.max.abs_diff(declared.min) {
                0..32 => vec![if vars[var] == declared.max { declared.min } else { declared.max }],
                _ => [1, 4, 16].map(|factor| factor * (vars[var] + 16)).into(),
            };
            let mut counts = [0, 0];
            for value in wanted {
                let mut walk = Walk::from(space, *dtype, vars.clone());
                walk.move_to(var, value);
                let sets = target.schema().vars.iter().zip(&walk.vars);
                let sets = sets.map(|(own, &value)| (own.name.clone(), own.named(value.into()).to_string()));
                let sets: Vec<_> = sets.chain([("dtype".into(), dtype.to_string())]).collect();
                let case = build_case(space, &sets, &[], 0).ok().filter(|_| walk.vars != *vars);
                if let Some(case) = case.filter(|case| target.largest_buffer(case) <= 16 * MAX_REUSED && counts[1] < 2)
                {
                    let answer = oracle.check(target, &case, Guards::Unmapped, Effort::Quick)?;
                    counts[usize::from(!answer.compile_time.is_zero())] += 1;
                }
            }
            causes.extend((counts[1] > counts[0]).then_some(var));
        }
        Ok(causes)
    }
}

#[test]
fn cases_stay_at_pinned_sizes_whatever_their_parents_have() {
    use crate::search::generate::{Limits, Scale, Series};

    let target = crate::target::find_one("softmax", &Default::default()).unwrap();
    let limits = Limits { max_memory: 1 << 20, scale: Some(Scale::Small) };
    let (series, whole) = (Series { seed: 1, limits, parents: Arc::default() }, Space::of(&target).unwrap());
    let parents = Arc::new((0..20).map(|index| series.case(&whole, index).unwrap()).collect());
    let space = whole.narrowed(&target, |manifest| pin(manifest, &[1], false, &(DType::F32, vec![1, 9]))).unwrap();
    let series = Series { parents, ..series };
    for case in (0..200).map(|index| series.case(&space, index).unwrap()) {
        assert_eq!((case.dims["cols"], case.dtype), (9, DType::F32));
    }
}

#[test]
fn a_plain_space_has_only_contiguous_cases_whatever_their_parents_have() {
    use crate::search::generate::{Limits, Scale, Series};

    let target = crate::target::find_one("strided_copy", &Default::default()).unwrap();
    let (limits, whole) = (Limits { max_memory: 1 << 20, scale: Some(Scale::Small) }, Space::of(&target).unwrap());
    let cases = |space: &Space, parents: &[Case]| {
        let series = Series { seed: 1, limits, parents: Arc::new(parents.to_vec()) };
        Vec::from_iter((0..200).map(|index| series.case(space, index).unwrap()))
    };
    let is_plain = |case: &Case| case.tensors.values().all(|it| it.layout.is_row_major() && it.layout.offset == 0);
    let space = whole.narrowed(&target, |manifest| pin(manifest, &[], true, &(DType::F32, Vec::new()))).unwrap();
    let parents = cases(&whole, &[]);
    assert!(!parents.iter().all(is_plain) && cases(&space, &parents).iter().all(is_plain));
}
