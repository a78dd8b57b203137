//! For each kernel that has yet to run in a huge case, the first case that launched it. Huge cases grow from these.

use std::collections::BTreeMap;

use crate::model::case::Case;

/// One target's.
#[derive(Clone, Default)]
pub(super) struct KernelSeeds(BTreeMap<String, Case>);

impl KernelSeeds {
    pub fn add(&mut self, kernels: Vec<String>, case: &Case) {
        self.0.extend(kernels.into_iter().map(|kernel| (kernel, case.clone())));
    }

    pub fn remove(&mut self, kernel: &str) {
        self.0.remove(kernel);
    }

    pub fn cases(&self) -> Vec<Case> {
        self.0.values().cloned().collect()
    }

    /// Each seed gets one try. Some kernels cannot be reached at that size, and would take turn after turn.
    pub fn give_up(&mut self, parent: &Case) {
        self.0.retain(|_, case| case != parent);
    }
}

#[test]
fn a_seed_is_given_up_for_all_of_its_kernels_and_the_others_stay() {
    use crate::search::generate::{Limits, Series};

    let space =
        crate::search::space::Space::of(&crate::target::find_one("relu", &Default::default()).unwrap()).unwrap();
    let series = Series { seed: 1, limits: Limits { max_memory: 1 << 20, scale: None }, parents: Default::default() };
    let ([stuck, other], mut seeds) = ([0, 1].map(|index| series.case(&space, index).unwrap()), KernelSeeds::default());
    seeds.add(vec!["forward".into(), "backward".into()], &stuck);
    seeds.add(vec!["other".into()], &other);
    assert_eq!(seeds.cases().len(), 3);
    seeds.give_up(&stuck);
    assert_eq!(seeds.cases(), [other]);
}
