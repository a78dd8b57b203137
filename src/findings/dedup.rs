//! What a search has learnt of one target's failures, so that it shrinks each bug once.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::triage::{RawFailure, Triage};
use super::{Finding, KnownBugs, Pace, are_apart, is_twin, keep};
use crate::findings::corpus::Saved;
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::model::verdict::{Failure, Kind};
use crate::runner::Oracle;
use crate::search::space::Space;
use crate::target::Target;

pub struct Deduplicator {
    target: Arc<Target>,
    space: Arc<Space>,
    /// Failures are saved as they were found.
    no_shrink: bool,
    pub pace: Pace,
    known: Vec<Saved>,
    /// The corpus's known bugs that the search has yet to meet. `None` until its first failure.
    accepted: Option<KnownBugs>,
    /// Failures whose triage found nothing new: how many more to pass over, and how many next time.
    fruitless: Vec<(Failure, u64, u64)>,
}

pub enum Conclusion {
    SeenBefore,
    /// It did not repeat, as this says, and a busy machine can have caused it.
    Fluke(&'static str),
    /// With the reason why it could not be saved, if it could not.
    Found(Box<Finding>, Option<Error>),
}

fn explains(saved: &Saved, target: &Target, space: &Space, case: &Case, failure: &Failure) -> bool {
    let same_line = !(saved.finding.sites.is_empty() || failure.sites.is_empty());
    // With no lines, a bug that small cases show would account for every overflow of an index too.
    let is_apart = !target.profile().can_emulate
        && failure.kind == Kind::OutOfBounds
        && target.is_huge(case)
        && !target.is_huge(&saved.case);
    // A known bug stands only for the sizes at which it was seen.
    let is_twin = saved.known.is_none() && is_twin((target, &saved.case, &saved.finding), (target, case, failure));
    saved.finding.resembles(failure)
        && !are_apart(target, (&saved.case, &saved.finding), (case, failure))
        && (same_line || is_twin || !is_apart && saved.explanation.covers(space, case))
}

impl Deduplicator {
    pub fn new(target: Arc<Target>, space: Arc<Space>, no_shrink: bool) -> Self {
        Self {
            target,
            space,
            no_shrink,
            pace: Pace::default(),
            known: Vec::new(),
            accepted: None,
            fruitless: Vec::new(),
        }
    }

    pub fn has_seen(&self, failure: &Failure) -> bool {
        self.known.iter().any(|saved| saved.finding.resembles(failure))
    }

    pub fn investigate(
        &mut self,
        oracle: &mut Oracle,
        raw: RawFailure,
        corpus: &Path,
        on_triage: &dyn Fn(&Failure),
    ) -> Result<Conclusion> {
        let (target, space, failure) = (&self.target.clone(), &self.space.clone(), raw.failure.clone());
        let accepted = self
            .accepted
            .get_or_insert_with(|| KnownBugs::of(oracle, target, &[&corpus.join(&target.manifest.op.name)]));
        let avoided = self.known.iter().chain(accepted.0.iter().map(|bug| &bug.saved));
        // Under other guards a known bug shows otherwise: a stray read that faults there is a wrong value here.
        let duplicate_failures = self.fruitless.iter().map(|(failure, ..)| failure);
        let avoided = avoided.map(|saved| &saved.finding).chain(duplicate_failures).cloned().collect();
        if let Some(met) = self.meet(|saved| explains(saved, target, space, &raw.case, &failure)) {
            return Ok(met);
        } else if !self.is_worth_triage(&raw.case, &failure) {
            return Ok(Conclusion::SeenBefore);
        }

        on_triage(&failure);
        let start = Instant::now();
        let triage = Triage::new(oracle, target, space, avoided).at(self.pace);
        let saved = if self.no_shrink || self.pace.as_found { Ok(triage.unshrunk(raw)) } else { triage.run(raw)? };
        let saved = match saved {
            Ok(saved) => Saved { case: oracle.prepared(target, &saved.case)?, ..saved },
            Err(why) => return Ok(Conclusion::Fluke(why)),
        };
        // A fingerprint does not say at what size a failure starts, and a known bug must not cover one elsewhere.
        let is_same = |other: &Saved| match other.known {
            Some(_) => explains(other, target, space, &saved.case, &saved.finding),
            None => {
                other.fingerprint() == saved.fingerprint()
                    && !are_apart(target, (&other.case, &other.finding), (&saved.case, &saved.finding))
            }
        };
        let met = self.meet(is_same).or(self.known.iter().any(is_same).then_some(Conclusion::SeenBefore));
        self.known.push(saved.clone());
        if met.is_some() || !saved.finding.resembles(&failure) {
            self.back_off(failure);
        }
        Ok(met.unwrap_or_else(|| {
            let (finding, unsaved) = keep(oracle, target, saved, corpus, start, true);
            Conclusion::Found(Box::new(finding), unsaved)
        }))
    }

    /// A known bug is reported the first time that the search meets it.
    fn meet(&mut self, is_it: impl Fn(&Saved) -> bool) -> Option<Conclusion> {
        let accepted = &mut self.accepted.as_mut()?.0;
        let bug = accepted.remove(accepted.iter().position(|bug| is_it(&bug.saved))?);
        self.known.push(bug.saved.clone());
        Some(Conclusion::Found(Box::new(bug), None))
    }

    fn is_worth_triage(&mut self, case: &Case, failure: &Failure) -> bool {
        if self.known.iter().any(|saved| explains(saved, &self.target, &self.space, case, failure)) {
            return false;
        }
        let waiting = self.fruitless.iter_mut().find(|(other, left, _)| *left > 0 && other.resembles(failure));
        waiting.map(|(_, left, _)| *left -= 1).is_none()
    }

    fn back_off(&mut self, failure: Failure) {
        match self.fruitless.iter_mut().find(|(other, ..)| other.resembles(&failure)) {
            Some((_, left, next)) => (*left, *next) = (*next, next.saturating_mul(4)),
            None => self.fruitless.push((failure, 0, 4)),
        }
    }
}
