//! The case for a ticket that runs alone. Drawing one takes far less time than running a large one does.

use super::{Campaign, lock};
use crate::campaign::schedule::Ticket;
use crate::model::case::Case;
use crate::model::error::Result;
use crate::search::generate::{Scale, Series};
use crate::search::space::Space;

/// How many cases are drawn to choose a huge one from, and otherwise.
const MANY: u64 = 128;
const FEW: u64 = 16;
/// One ticket in this many takes its case as it comes, since a bug may lie at no boundary that we know.
const UNCHOSEN: u64 = 16;

impl Campaign<'_> {
    /// Whether the campaign has time for only a few such cases.
    pub(super) fn is_scarce(&self, ticket: Ticket) -> bool {
        self.targets[ticket.target].profile().is_slow_when_huge
            && matches!(ticket.scale, Some(Scale::Medium | Scale::Huge))
    }

    /// `None` if it must pass 2^31 elements, and none did.
    pub(super) fn choose(&self, ticket: Ticket, series: &Series, space: &Space) -> Result<Option<Case>> {
        let (target, is_huge) = (&self.targets[ticket.target], ticket.scale == Some(Scale::Huge));
        let is_chosen = self.is_scarce(ticket) && (ticket.must_be_huge || !ticket.index.is_multiple_of(UNCHOSEN));
        let count = if is_chosen && is_huge { MANY } else { FEW };
        let drawn = (0..count).map(|nth| series.alternative(space, ticket.index, nth));
        let is_wanted = |case: &Case| !ticket.must_be_huge || target.is_huge(case);
        let mut wanted = drawn.filter(|case| case.as_ref().map_or(true, is_wanted));
        if !is_chosen {
            return wanted.next().transpose();
        }
        let (mut wanted, faults): (Vec<Case>, _) =
            (wanted.collect::<Result<_>>()?, lock(&self.state).faults[ticket.target]);
        if !wanted.iter().all(|case| faults.warn_of(case)) {
            wanted.retain(|case| !faults.warn_of(case));
        }
        Ok(lock(&self.novelties[ticket.target]).choose(space, ticket.scale, wanted.into_iter()))
    }
}
