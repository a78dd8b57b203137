//! A refusal is a stated limit. Its smallest case shows the user whether it is the limit that they meant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::Guards;
use crate::model::case::Case;
use crate::model::verdict::{Effort, Verdict};
use crate::runner::Oracle;
use crate::search::shrink::{Probe, Shrinker};
use crate::search::space::Space;
use crate::target::Target;

const TIME: Duration = Duration::from_secs(3);

/// The smallest case found that is turned down with the same message, in words.
pub fn smallest_refused(
    oracle: &mut Oracle,
    target: &Arc<Target>,
    space: &Space,
    case: Case,
    message: &str,
    time: Duration,
) -> String {
    let (start, mut has_faulted) = (Instant::now(), false);
    let mut predicate = |case: &Case| {
        if has_faulted || start.elapsed() > TIME.mul_f64(target.profile().triage_share).min(time) {
            return Probe::Stop;
        }
        let Ok(answer) = oracle.check(target, case, Guards::Unmapped, Effort::Quick) else { return Probe::Other };
        has_faulted = answer.faults > 0;
        if matches!(answer.verdict, Verdict::Refused(why) if why == message) { Probe::Fails } else { Probe::Other }
    };
    let mut shrinker = Shrinker::new(space, case, &mut predicate);
    let case = shrinker.shrink().to_string();
    [case].into_iter().chain(shrinker.features()).collect::<Vec<_>>().join(", ")
}
