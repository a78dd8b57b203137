//! The jobs behind the commands: searching, checking one case, replaying saved ones. They emit
//! events and return summaries, and never print.

mod check;
pub mod program;
mod replay;
mod schedule;
mod search;
mod shard;
mod summary;
mod survey;
#[cfg(test)]
mod tests;

use crate::findings::Finding;
use crate::model::error::Error;
use crate::model::verdict::{Failure, Verdict};
use crate::target::Target;

pub use crate::runner::{EDGE_CLASSES, Edge};
pub use check::check;
pub use replay::{replay, replay_own, shrink};
pub use search::{PUNCTUAL_FROM, Settings, fuzz};
pub use shard::Shard;
pub use summary::{Cases, Replayed, Status, Summary, TargetSummary};

pub enum Event<'a> {
    /// How far a campaign is, from 0 to 1, and how many cases it has run.
    Progress {
        done: f64,
        cases: u64,
    },
    /// The first saved case of a user's target is about to run.
    Starting {
        target: &'a Target,
        file: &'a std::path::Path,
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

/// Does the work for each job on a thread of its own.
fn side_by_side<J: Send, T: Send>(jobs: impl IntoIterator<Item = J>, work: impl Fn(J) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(jobs.into_iter().map(|job| scope.spawn(|| work(job))));
        threads.into_iter().map(|own| own.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
