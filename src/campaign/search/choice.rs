//! The case for a ticket that runs alone. Drawing one takes far less time than running a large one does.

use rayon::prelude::*;

use super::{Campaign, lock};
use crate::campaign::schedule::{Lane, Ticket};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::search::generate::{Scale, Series};
use crate::search::novelty::Candidate;
use crate::search::space::Space;

/// How many cases are drawn to choose a huge one from, and otherwise.
const MANY: u64 = 512;
const FEW: u64 = 32;
/// One ticket in this many takes its case as it comes, since a bug may lie at no boundary that we know.
const UNCHOSEN: u64 = 32;

impl Campaign<'_> {
    /// Whether the campaign has time for only a few such cases.
    pub(super) fn is_scarce(&self, ticket: Ticket) -> bool {
        // Only the large lane has the memory for long strides.
        let is_far = ticket.scale == Some(Scale::Far) && ticket.lane == Lane::Large;
        self.targets[ticket.target].profile().is_slow_when_huge
            && (is_far || matches!(ticket.scale, Some(Scale::Medium | Scale::Huge)))
    }

    /// `None` if it must pass 2^31 elements, and none did.
    pub(super) fn choose(&self, ticket: Ticket, series: &Series, space: &Space) -> Result<Option<Case>> {
        let (target, is_huge) = (&self.targets[ticket.target], ticket.scale == Some(Scale::Huge));
        let is_chosen = self.is_scarce(ticket) && (ticket.must_be_huge || !ticket.index.is_multiple_of(UNCHOSEN));
        let faults = lock(&self.state).faults[ticket.target];
        let suits = |case: &Case| !ticket.must_be_huge || target.is_huge(case);
        if is_chosen
            && is_huge
            && let Some(case) = self.scouted(ticket, |case| suits(case) && !faults.warn_of(case))
        {
            return Ok(Some(case));
        }
        if let Some(parent) = series.parent(ticket.index).filter(|_| is_huge) {
            lock(&self.state).kernel_seeds[ticket.target].give_up(parent);
        }
        let draw = |nth| series.alternative(space, ticket.index, nth).map(|case| Some(case).filter(suits)).transpose();
        if !is_chosen {
            return (0..FEW).find_map(draw).transpose();
        }
        let mut wanted: Vec<Case> =
            (0..if is_huge { MANY } else { FEW }).into_par_iter().filter_map(draw).collect::<Result<_>>()?;
        if !wanted.iter().all(|case| faults.warn_of(case)) {
            wanted.retain(|case| !faults.warn_of(case));
        }
        let wanted = wanted.into_iter().map(Candidate::from).collect();
        Ok(lock(&self.novelties[ticket.target]).choose(space, ticket.scale, wanted))
    }
}
