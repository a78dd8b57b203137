//! Small cases that share one request, one wait for the GPU and one download.

use super::ending::Ending;
use super::link::Link;
use super::wire::{self, Reply, Request};
use super::{Runner, SMALL_TIME};
use crate::device::{Ended, Group, Guards, fault};
use crate::error::Result;
use crate::target::Plan;

/// They all stay allocated until the check, and most of the guard allocator's 256 are left to the target.
pub const BUFFERS: usize = 64;

impl Runner<'_> {
    /// Whatever goes wrong leaves the cases unsettled, and comes up again when they run alone.
    pub(super) fn try_group(&mut self, plans: &[&Plan]) -> Result<Group> {
        let Ok((mut link, number)) = self.link()? else { return Ok(Group::default()) };
        let (request, data) = self.request(number, plans, Guards::Unmapped, |_| true);
        let sent = request.send.clone();
        let (ended, status) = match link.ask(&Request::Group(request), &data, SMALL_TIME) {
            Ok(Reply::Group(0, all)) => (self.receive(&mut link, plans, &sent, all), 0),
            Ok(Reply::Group(status, _)) => (None, status),
            Ok(Reply::Error(_)) => (Some(Vec::new()), 0),
            _ => (None, 0),
        };
        if ended.is_some() {
            self.seat.link = Some(link);
        } else {
            link.close();
        }
        Ok(Group { ended: ended.unwrap_or_default(), fault: fault(status) })
    }

    /// `None` if the fork is lost on the way.
    fn receive(&self, link: &mut Link, plans: &[&Plan], sent: &[usize], all: Vec<wire::Ended>) -> Option<Vec<Ended>> {
        let data = link.read(all.iter().flat_map(|ended| &ended.sent).sum()).ok()?;
        let mut rest = &data[..];
        let settle = |(&plan, ended): (&&Plan, wire::Ended)| {
            let mut written = vec![Vec::new(); plan.buffers.len()];
            for (&output, &bytes) in sent.iter().zip(&ended.sent) {
                written[output] = rest.split_off(..bytes as usize)?.to_vec();
            }
            Some(Ended { run: Ending { target: self.target, plan, backward: false }.judge(ended).ok()?, written })
        };
        Some(plans.iter().zip(all).map_while(settle).collect())
    }
}
