//! From a failure to a saved finding: deduplication, triage and the corpus.

pub mod corpus;
mod dedup;
pub mod kinship;
mod known;
mod pace;
mod refusal;
mod shortcut;
mod signature;
mod triage;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::case::Case;
use crate::model::error::Error;
use crate::model::verdict::Failure;
use crate::runner::Oracle;
use crate::target::{Target, says_past_the_end, says_wrapped};
use corpus::Saved;

pub use dedup::{Conclusion, Deduplicator};
pub use known::KnownBugs;
pub use pace::Pace;
pub use refusal::smallest_refused;
pub use signature::{Harm, Signature};
pub use triage::{RUNS, RawFailure, Triage, is_costly};

#[derive(Clone, Debug)]
pub struct Finding {
    pub saved: Saved,
    /// `None` if it could not be saved.
    pub file: Option<PathBuf>,
    /// From the start of the campaign to its first failure.
    pub found_after: Option<Duration>,
    pub shrunk_in: Option<Duration>,
    /// For a target with an example: whether that showed it.
    pub at_own_shape: Option<bool>,
}

impl Finding {
    pub fn of_file(saved: Saved, file: &Path) -> Self {
        Self { saved, file: Some(file.into()), found_after: None, shrunk_in: None, at_own_shape: None }
    }
}

/// Whether two failures that resemble each other are two bugs: in two kernels, or an overrun and an offset that
/// wraps in a large case.
fn are_apart(target: &Target, a: (&Case, &Failure), b: (&Case, &Failure)) -> bool {
    signature::share_a_kernel(a.1, b.1) == Some(false)
        || [(a, b), (b, a)].into_iter().any(|((case, wrapped), (_, overrun))| {
            says_wrapped(&wrapped.message)
                && says_past_the_end(&overrun.message)
                && target.largest_buffer(case) > 1 << 28
        })
}

/// Whether two failures with no lines will be one defect, however they shrink.
pub fn is_twin(a: (&Target, &Case, &Failure), b: (&Target, &Case, &Failure)) -> bool {
    let same_error = signature::is_shared_error(a.0, a.2) && a.2.signature == b.2.signature;
    let same_kernel = signature::share_a_kernel(a.2, b.2) == Some(true) && a.0.is_huge(a.1) == b.0.is_huge(b.1);
    a.2.kind == b.2.kind && (same_error || same_kernel)
}

/// Stores a triaged failure in the corpus. It is a finding even if that fails.
pub fn keep(
    oracle: &mut Oracle,
    target: &Arc<Target>,
    saved: Saved,
    corpus: &Path,
    since: Instant,
    despite_known: bool,
) -> (Finding, Option<Error>) {
    let stands_for_it = |old: &Saved| {
        let mut shows_it = || {
            let failures = oracle.examine(target, &old.case).map(|answer| answer.verdict.failures());
            failures.is_ok_and(|failures| old.own_among(target, &failures).is_some())
        };
        let is_other = are_apart(target, (&old.case, &old.finding), (&saved.case, &saved.finding));
        // The search has found that a known bug does not account for this one.
        old.case == saved.case || !is_other && (old.known.is_none() || !despite_known) && shows_it()
    };
    let stored = corpus::store(corpus, &saved, stands_for_it);
    let finding = Finding {
        saved,
        file: stored.as_ref().ok().cloned(),
        found_after: None,
        shrunk_in: Some(since.elapsed()),
        at_own_shape: None,
    };
    (finding, stored.err())
}
