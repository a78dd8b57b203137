//! What a launcher allocates and launches for a case. Only its host code runs, so a case of any size is cheap.

use super::Executor;
use super::recording::{MAX_CALLS, addresses};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::process::Process;
use crate::runner::Survey;
use crate::target::launcher::protocol::{self, Event, MAX_TRANSFER, PATIENCE, Tensors};

impl Executor {
    /// `None` if there is no launcher, or if it does not take the case.
    pub fn survey(&mut self, case: &Case) -> Result<Option<Survey>> {
        let (Some(process), target) = (&mut self.host, &self.target) else { return Ok(None) };
        let process: &mut dyn Process = process;
        let plan = target.admit_and_plan(case)?;
        protocol::begin(process, target, case.dtype, &plan.sizes, Tensors::At(&addresses(&plan)))?;
        let (mut survey, mut has_returned) = (Survey::default(), false);
        for _ in 0..MAX_CALLS {
            match process.receive(PATIENCE) {
                Ok(Event::Allocate(bytes, ..)) => survey.allocations.push(bytes),
                Ok(Event::Launch(kernel, grid, ..)) => survey.grids.push((protocol::text(&kernel), grid)),
                Ok(Event::Upload(_, bytes)) if process.read(bytes.min(MAX_TRANSFER)).is_err() => return Ok(None),
                Ok(Event::Returned([status])) => has_returned = status == 0,
                Ok(Event::Ended(..)) => return Ok(has_returned.then_some(survey)),
                // What follows depends on the data.
                Ok(Event::Download(..)) => break,
                Ok(_) => {}
                Err(_) => return Ok(None),
            }
        }
        process.stop();
        Ok(Some(survey))
    }
}
