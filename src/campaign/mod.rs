//! The jobs behind the commands: searching, checking one case, replaying saved ones. They emit
//! events and return summaries, and never print.

mod given;
mod replay;
mod schedule;
mod search;
mod summary;
mod survey;
mod symptoms;
mod triage;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use crate::corpus::{self, Saved};
use crate::error::Error;
use crate::oracle::Oracle;
use crate::target::Target;
use crate::verdict::{Failure, Verdict};

pub use crate::judge::{EDGE_CLASSES, Edge};
pub use given::{build_case, check};
pub use replay::{replay, replay_own, shrink};
pub use schedule::Shard;
pub use search::{Settings, fuzz};
pub use summary::{Cases, Finding, Replayed, Status, Summary, TargetSummary};
pub use symptoms::{Conclusion, Symptoms};
pub use triage::Lead;

pub enum Event<'a> {
    /// How far a campaign is, from 0 to 1, and how many cases it has run.
    Progress {
        done: f64,
        cases: u64,
    },
    Shrinking {
        target: &'a Target,
        failure: &'a Failure,
    },
    Found {
        target: &'a Target,
        finding: &'a Finding,
    },
    /// The verdict on a case that the user gave, or on a file.
    Judged {
        subject: &'a str,
        verdict: &'a Verdict,
    },
    Problem(&'a Error),
}

pub type Listener<'a> = &'a (dyn Fn(Event) + Sync);

/// Stores a triaged failure in the corpus. It is a finding even if that fails.
fn keep(
    oracle: &mut Oracle,
    target: &Arc<Target>,
    saved: Saved,
    corpus: &Path,
    since: Instant,
) -> (Finding, Option<Error>) {
    let still_fails = |old: &Saved| {
        old.case == saved.case
            || oracle.examine(target, &old.case).is_ok_and(|answer| answer.verdict.failure().is_some())
    };
    let stored = corpus::store(corpus, &saved, still_fails);
    let finding =
        Finding { saved, file: stored.as_ref().ok().cloned(), found_after: None, shrunk_in: Some(since.elapsed()) };
    (finding, stored.err())
}
