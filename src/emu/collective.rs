//! Instructions that the lanes of a warp execute together.

use super::machine::{Machine, Step, Warp};
use super::memory::{state, worst};
use super::program::{Collective, Exchange, Shuffle, Vote, lanes_of};
use super::warp::mask_of;

impl Vote {
    /// The result when `yes` of `all` voters vote yes.
    pub fn tally(self, yes: u32, all: u32) -> u64 {
        match self {
            Self::All => (yes == all).into(),
            Self::Any => (yes > 0).into(),
            Self::Uniform => (yes == all || yes == 0).into(),
            Self::Count | Self::Ballot => yes.into(),
        }
    }
}

/// The lane that `lane` reads, if that is within its segment.
fn shuffle_source(mode: Shuffle, lane: u32, operand: u32, control: u32) -> Option<u32> {
    let (operand, clamp, segment) = (operand & 31, control & 31, control >> 8 & 31);
    let (first, limit) = (lane & segment, lane & segment | clamp & !segment);
    match mode {
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= limit),
        Shuffle::Down => Some(lane + operand).filter(|&source| source <= limit),
        Shuffle::Butterfly => Some(lane ^ operand).filter(|&source| source <= limit),
        Shuffle::Index => Some(first | operand & !segment).filter(|&source| source <= limit),
    }
}

impl Machine<'_> {
    /// Every lane that one of `active` expects to take part.
    pub fn members(&self, warp: &Warp, collective: &Collective, active: u32) -> Step<u32> {
        let Some(members) = collective.members else { return Ok(active) };
        warp.require_known(members, active)?;
        Ok(lanes_of(active).fold(0, |all, lane| all | self.lanes(warp, members)[lane] as u32))
    }

    pub fn note_warp_sync(&mut self, warp: &Warp, lanes: u32) {
        lanes_of(lanes).for_each(|lane| self.order.warp_syncs[warp.first_thread + lane] = self.time);
    }

    pub fn exchange(&mut self, warp: &mut Warp, active: u32, collective: &Collective) {
        self.note_warp_sync(warp, active);
        let Collective { kind, members, dst, src } = collective;
        let [a, b, c] = src.map(|register| *self.lanes(warp, register));
        let states: [u8; 32] = std::array::from_fn(|lane| warp.state_of(src[0], lane));
        let members = members.map(|members| *self.lanes(warp, members));
        let yes = mask_of(&a);
        for lane in lanes_of(active) {
            let group = members.map_or(active, |members| members[lane] as u32 & active);
            let of_group = || lanes_of(group).fold(state::DEFINED, |all, other| worst(&[all, states[other]]));
            let (value, flag, state) = match kind {
                Exchange::Sync => return,
                Exchange::Shuffle(mode) => {
                    let source = shuffle_source(*mode, lane as u32, b[lane] as u32, c[lane] as u32);
                    let from = source.map_or(lane, |source| source as usize);
                    // PTX leaves an absent lane's value undefined. GPUs yield 0, and so does this.
                    let (value, state) =
                        if active >> from & 1 == 1 { (a[from], states[from]) } else { (0, state::DEFINED) };
                    (value, source.is_some(), worst(&[state, warp.state_of(src[1], lane)]))
                }
                Exchange::Vote(Vote::Ballot) => ((yes & group).into(), false, of_group()),
                Exchange::Vote(vote) => (vote.tally((yes & group).count_ones(), group.count_ones()), false, of_group()),
                Exchange::Match { all, mask } => {
                    let same = lanes_of(group)
                        .filter(|&other| (a[other] ^ a[lane]) & mask == 0)
                        .fold(0, |same, other| same | 1 << other);
                    (if *all && same != group { 0 } else { same.into() }, same == group, of_group())
                }
                Exchange::Reduce(update) => (
                    lanes_of(group).map(|other| a[other]).reduce(|x, y| update(x, y, 0)).unwrap_or(0),
                    false,
                    of_group(),
                ),
                Exchange::Elect => {
                    (group.trailing_zeros().into(), group.trailing_zeros() as usize == lane, state::DEFINED)
                }
            };
            let flag_state = if let Exchange::Shuffle(_) = kind { warp.state_of(src[1], lane) } else { state };
            warp.set(dst[1], lane, flag.into(), flag_state);
            warp.set(dst[0], lane, value, state);
        }
    }
}
