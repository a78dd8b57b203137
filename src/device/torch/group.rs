//! Small cases that share one request, one wait for the GPU and one download, and the processes that judge them.

use std::sync::Arc;

use super::emulation::Occasion;
use super::ending::Ending;
use super::messages::{self, Reply, Request};
use super::{Loaded, Manner, Progress, SMALL_TIME, Torch};
use crate::device::{Ended, Group, Guards, fault};
use crate::model::error::Result;
use crate::model::verdict::{Comparison, Effort};
use crate::reference::{Downloaded, Finished, Reference, TorchReference};
use crate::target::{Plan, Target};

/// They all stay allocated until the check, and most of the guard allocator's 256 are left to the target.
pub const BUFFERS: usize = 96;

impl Torch {
    /// Whatever goes wrong leaves the cases unsettled, and comes up again when they run alone.
    pub(super) fn try_group(&mut self, target: &Arc<Target>, plans: &[&Plan], guards: Guards) -> Result<Group> {
        let Loaded::As(number) = self.load(target)? else { return Ok(Group::default()) };
        let manner = Manner { guards, effort: Effort::Quick, is_dry: false };
        let (mut request, data) = self.request((number, target), plans, manner, |_| true);
        request.cases.iter_mut().for_each(|case| case.leave_mutated_unchecked(target));
        let (sent, first) = (request.send.clone(), self.process.ask(&Request::Group(request), &data, SMALL_TIME));
        let occasion = Occasion { target: Some(target), case: None, effort: Effort::Quick };
        let (ended, status, compiled) =
            match self.past_notices(first, occasion, SMALL_TIME, &mut Progress::default())? {
                Some(Ok(Reply::Group(0, all, compiled))) => (self.receive(target, plans, &sent, all), 0, compiled),
                Some(Ok(Reply::Group(status, ..))) => (None, status, None),
                Some(Ok(Reply::Error(_))) => (Some(Vec::new()), 0, None),
                _ => (None, 0, None),
            };
        if ended.is_none() {
            self.process.stop();
        }
        Ok(Group { ended: ended.unwrap_or_default(), fault: fault(status), compiled })
    }

    /// Gets this process ready to [`Self::compare`] the target's outputs. Returns whether it is.
    pub fn load_reference(&mut self, target: &Arc<Target>) -> bool {
        let Ok(Loaded::As(target)) = self.load(target) else { return false };
        matches!(self.process.ask(&Request::Select { target }, &[], SMALL_TIME), Ok(Reply::Ready))
    }

    /// Holds the outputs of a run in another process against the target's `cpu` function.
    pub fn compare(&mut self, run: &Finished, outputs: Downloaded) -> Result<Comparison> {
        self.inline = outputs;
        TorchReference.compare(run, self)
    }

    /// `None` if the process is lost on the way.
    fn receive(
        &mut self,
        target: &Target,
        plans: &[&Plan],
        sent: &[usize],
        all: Vec<messages::Ended>,
    ) -> Option<Vec<Ended>> {
        let data = self.process.read(all.iter().flat_map(|ended| &ended.sent).sum()).ok()?;
        let mut rest = &data[..];
        let settle = |(&plan, ended): (&&Plan, messages::Ended)| {
            let mut written = vec![Vec::new(); plan.buffers.len()];
            for (&output, &bytes) in sent.iter().zip(&ended.sent) {
                written[output] = rest.split_off(..bytes as usize)?.to_vec();
            }
            let kernels = ended.launches.iter().map(|launch| self.kernel_name(launch)).collect();
            Some(Ended { run: Ending { target, plan }.interpret(ended).ok()?, written, kernels })
        };
        Some(plans.iter().zip(all).map_while(settle).collect())
    }
}
