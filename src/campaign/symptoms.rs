//! What a campaign has learnt of one target's failures, so that it shrinks each bug once.

use crate::case::Case;
use crate::corpus::Saved;
use crate::target::Target;
use crate::verdict::Failure;

#[derive(Default)]
pub struct Symptoms {
    pub known: Vec<Saved>,
    /// Failures whose triage found nothing new: how many more to pass over, and how many next time.
    fruitless: Vec<(Failure, u64, u64)>,
}

impl Symptoms {
    pub fn is_worth_triage(&mut self, target: &Target, case: &Case, failure: &Failure) -> bool {
        let explains = |saved: &Saved| {
            let same_line = !(saved.finding.sites.is_empty() || failure.sites.is_empty());
            saved.finding.resembles(failure) && (same_line || saved.explanation.covers(&target.space, case))
        };
        if self.known.iter().any(explains) {
            return false;
        }
        let waiting = self.fruitless.iter_mut().find(|(other, left, _)| *left > 0 && other.resembles(failure));
        waiting.map(|(_, left, _)| *left -= 1).is_none()
    }

    pub fn back_off(&mut self, failure: Failure) {
        match self.fruitless.iter_mut().find(|(other, ..)| other.resembles(&failure)) {
            Some((_, left, next)) => (*left, *next) = (*next, next.saturating_mul(4)),
            None => self.fruitless.push((failure, 0, 4)),
        }
    }
}
