//! What a target's host code does with a case when none of its kernels run. `guard/dry.rs` is the other side.

use std::sync::Arc;

use super::ending::Ending;
use super::messages::Ended;
use super::{ATTEMPTS, Manner, Torch};
use crate::device::{Guards, Run, Shortfall};
use crate::model::error::Result;
use crate::model::process::retrying;
use crate::model::verdict::{Effort, Failure};
use crate::target::{Plan, Target};

/// `CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED`, of the wait with which the guard library ends a long run of launches.
const TOO_MANY_LAUNCHES: i32 = 900;
/// `CUDA_ERROR_STREAM_CAPTURE_INVALIDATED`.
const INVALIDATED: i32 = 901;

/// What a dry run says of a case. It is a hint, and never a verdict.
#[derive(Debug)]
pub enum Forecast {
    /// Each launch was accepted, and the outputs have their shapes.
    Launches,
    Fails(Box<Failure>),
    /// The host code needs a value from the GPU, or does something else that cannot be captured.
    Unknown,
    /// A real run would be refused, run out of memory or take too long.
    Futile,
}

impl Torch {
    pub fn dry_run(&mut self, target: &Arc<Target>, plan: &Plan) -> Result<Forecast> {
        let manner = Manner { guards: Guards::Slack, effort: Effort::Quick, is_dry: true };
        let run = retrying(ATTEMPTS, "Python processes", || self.try_run(target, plan, manner));
        Ok(match run? {
            Some(Run::Complete) => Forecast::Launches,
            Some(Run::Failed(failure) | Run::Flagged(failure, _)) => Forecast::Fails(failure.into()),
            Some(Run::Incomplete(_)) => Forecast::Unknown,
            Some(Run::TimedOut(_) | Run::Skipped(_) | Run::Refused(_)) | None => Forecast::Futile,
        })
    }

    pub(super) fn end_dry_run(&mut self, ending: &Ending, ended: Ended) -> Result<Run> {
        if ![0, INVALIDATED].contains(&ended.status) {
            self.process.stop();
        }
        interpret(ending, ended)
    }
}

fn interpret(ending: &Ending, ended: Ended) -> Result<Run> {
    // PyTorch's random numbers turn a capture down before CUDA can.
    let is_cut_short = ended.status != 0 || ended.raised.as_ref().is_some_and(|it| it.text.contains("captur"));
    match ended.launches.iter().find(|launch| launch.status != 0).map(|launch| launch.status) {
        Some(TOO_MANY_LAUNCHES) => Ok(Run::Skipped("it makes too many launches".into())),
        None if is_cut_short && !ended.exhausted => Ok(Run::Incomplete(Shortfall::Sampled)),
        _ => ending.interpret(Ended { status: 0, ..ended }),
    }
}

#[test]
fn only_what_a_real_run_would_meet_too_is_a_failure() {
    let target = &crate::target::find_one("torch/flip", &Default::default()).unwrap();
    let case = &crate::search::given::build_case(&crate::search::space::Space::of(target).unwrap(), &[], &[], 0);
    let case = case.as_ref().unwrap();
    let plan = &target.admit_and_plan(case).unwrap();
    let end = |status: i32, launch: i32, text: &str| {
        let raised = serde_json::json!({"origin": "check", "type": "E", "text": text, "error": {"message": text}});
        let launch = serde_json::json!({"symbol": "k", "grid": [1, 1, 1], "status": launch, "backward": false});
        let raised = (!text.is_empty()).then_some(raised);
        let ended = serde_json::json!({"status": status, "raised": raised, "launches": [launch]});
        interpret(&Ending { target, plan }, serde_json::from_value(ended).unwrap()).unwrap()
    };
    assert!(matches!(end(0, 0, ""), Run::Complete));
    assert!(matches!(end(0, 0, "too wide"), Run::Refused(_)));
    assert!(matches!(end(INVALIDATED, 1, "CUDA error: invalid argument"), Run::Flagged(..) | Run::Failed(_)));
    assert!(matches!(end(INVALIDATED, 0, "CUBLAS_STATUS_EXECUTION_FAILED"), Run::Incomplete(_)));
    assert!(matches!(end(0, 0, "INTERNAL ASSERT: not in capture mode"), Run::Incomplete(_)));
    assert!(matches!(end(INVALIDATED, TOO_MANY_LAUNCHES, "CUBLAS_STATUS_EXECUTION_FAILED"), Run::Skipped(_)));
}
