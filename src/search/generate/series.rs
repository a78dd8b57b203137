//! A campaign's cases, each a function of its index, so that any process can make any of them.

use std::sync::Arc;

use arbitrary::Unstructured;
use serde::{Deserialize, Serialize};

use super::nearby::vary;
use super::{Limits, bytes, generate};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::tensor::mix;
use crate::search::space::Space;

#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub seed: u64,
    pub limits: Limits,
    /// If there are any, a third of the cases stay near one of these.
    pub parents: Arc<Vec<Case>>,
}

impl Series {
    pub fn case(&self, space: &Space, index: u64) -> Result<Case> {
        self.alternative(space, index, 0)
    }

    /// What the case is to stay near, if anything.
    pub fn parent(&self, index: u64) -> Option<&Case> {
        let turn = Some(mix(0, index) as usize).filter(|random| random % 3 == 0)? / 3;
        Some(&self.parents[turn.checked_rem(self.parents.len())?])
    }

    /// The same as [`Self::case`] for `nth` 0, and otherwise another case that could take its place, near the same parent.
    pub fn alternative(&self, space: &Space, index: u64, nth: u64) -> Result<Case> {
        let bytes = bytes(if nth == 0 { self.seed } else { mix(self.seed, nth) }, index);
        // A space whose sizes are pinned, to save compiling, may not hold the parent.
        match self.parent(index).filter(|parent| space.holds_sizes_of(parent)) {
            Some(parent) => vary(space, self.limits, parent, &mut Unstructured::new(&bytes)),
            None => generate(space, self.limits, &mut Unstructured::new(&bytes)),
        }
    }
}
