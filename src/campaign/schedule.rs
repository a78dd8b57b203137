//! Which case comes next.

use std::time::{Duration, Instant};

use super::Shard;
use crate::model::verdict::Verdict;
use crate::runner::Answer;
use crate::search::generate::Scale;

/// A scale starts with this many single cases, for a fault costs less there, and many bugs show early.
const BATCH_AFTER: u64 = 32;
/// The same where a target's whole share may last for no more single cases than that.
const BATCH_EARLY_AFTER: u64 = 12;
const MAX_BATCH: u64 = 1 << 14;
/// The most time that a batch is meant to take.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// How many turns a target gets to have a case past 2^31 elements run.
const HUGE_TRIES: u32 = 4;
/// In the large lane a turn counts as the geometric mean of its time and this, and so does a longer one in the small
/// lane. One timeout, or a stall that another job has caused, would otherwise use up a target's share.
const USUAL_TURN: Duration = Duration::from_millis(200);
/// A library with dozens of kernels chooses among most of them by small sizes, so they earn it no more large cases.
const MAX_LARGE_WEIGHT: f64 = 12.0;
/// Defects come in clusters, so a target that has had one gets this many times its share of large cases.
const AFTER_A_FAILURE: f64 = 1.4;

/// Which scales a job runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    All,
    /// A job that has much of the GPU's memory, and runs the cases that need it.
    Large,
    /// The others run what needs little.
    Small,
    /// Or they make dry runs.
    Dry,
}

impl Lane {
    /// Each scale's share of a target's time, so that huge cases come early and often and do not
    /// starve the small ones.
    fn shares(self) -> [f64; 5] {
        match self {
            Self::All => [0.12, 0.22, 0.2, 0.4, 0.06],
            Self::Large => [0.0, 0.0, 0.0, 0.9, 0.1],
            Self::Small => [0.24, 0.34, 0.29, 0.0, 0.13],
            Self::Dry => [0.08, 0.14, 0.14, 0.56, 0.08],
        }
    }
}

/// How a target's small cases run. It moves down this list as its batches fail.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Batching {
    #[default]
    Guarded,
    /// With slack in place of unmapped guards, so that a near miss does not fault.
    Cushioned,
    Never,
}

#[derive(Clone, Default)]
struct Account {
    issued: u64,
    /// By lane. The target with the least comes next.
    total: [Duration; 4],
    /// By lane and scale.
    spent: [[Duration; 5]; 4],
    /// By scale.
    done: [u64; 5],
    batching: Batching,
    /// Some case of it was checked, at least in part.
    checked: bool,
    has_failed: bool,
    closed: bool,
    /// It gets no more turns in the large lane.
    is_kept_small: bool,
    has_no_dry_runs: bool,
    /// How many jobs with a lane are at it. Another would meet the same failure, and wait for its triage.
    running: u32,
    /// How many more of its huge cases run only if they pass 2^31 elements.
    huge_tries: u32,
    /// Its claim to time, where jobs have lanes. `None` counts as 1.
    weight: Option<f64>,
}

impl Account {
    /// The time that it has had of a lane, for each unit of its weight.
    fn served(&self, lane: Lane) -> Duration {
        let (time, weight) = (self.total[lane as usize], self.weight.unwrap_or(1.0));
        match lane {
            Lane::All => time,
            // The plainest op still needs a case at each boundary.
            Lane::Large | Lane::Dry => {
                time.div_f64(weight.min(MAX_LARGE_WEIGHT).sqrt() * if self.has_failed { AFTER_A_FAILURE } else { 1.0 })
            }
            Lane::Small => time.div_f64(weight),
        }
    }

    fn takes_turns_in(&self, lane: Lane) -> bool {
        !self.closed
            && match lane {
                Lane::All | Lane::Small => true,
                Lane::Large => !self.is_kept_small,
                Lane::Dry => self.checked && !(self.is_kept_small || self.has_no_dry_runs),
            }
    }

    fn is_starting(&self) -> bool {
        !self.checked && self.issued < 8
    }
}

#[derive(Clone, Copy)]
pub struct Ticket {
    pub target: usize,
    pub index: u64,
    pub lane: Lane,
    /// `None` when cases are counted, for they must then not depend on timing.
    pub scale: Option<Scale>,
    /// Its case is to run only if it passes 2^31 elements.
    pub must_be_huge: bool,
}

impl Ticket {
    /// Where its scale is in an array of them.
    pub fn class(self) -> usize {
        self.scale.map_or(0, |scale| scale as usize)
    }
}

pub struct Schedule {
    accounts: Vec<Account>,
    shard: Shard,
    /// For each target, in all shards together.
    cases: Option<u64>,
    /// For all jobs together.
    time: Option<Duration>,
    spent: Duration,
    /// The part of that which went on anything but the search.
    overhead: Duration,
    /// What a case of each scale has lately cost, in any target.
    usual: [Duration; 5],
    /// Until this much is spent, only small cases run.
    small_until: Duration,
    batch_after: u64,
    /// When the search began, and how long it may last by the clock, however little time has been charged.
    clock: Option<(Instant, Duration)>,
    /// The part of that after which the present stage is over.
    until: f64,
}

impl Schedule {
    pub fn new(targets: usize, shard: Shard, cases: Option<u64>, time: Option<Duration>) -> Self {
        Self {
            accounts: vec![Account::default(); targets],
            shard,
            cases,
            time,
            spent: Duration::ZERO,
            overhead: Duration::ZERO,
            usual: Default::default(),
            small_until: Duration::ZERO,
            batch_after: BATCH_AFTER,
            clock: None,
            until: 1.0,
        }
    }

    /// For a search of a few seconds, all of which one large case could take.
    pub fn run_small_cases_first(&mut self) {
        self.small_until = self.time.unwrap_or_default() / 3 * 2;
    }

    pub fn keep_time(&mut self, start: Instant, length: Duration, until: f64) {
        (self.clock, self.until) = (Some((start, length)), until);
    }

    fn by_the_clock(&self) -> f64 {
        self.clock.map_or(0.0, |(start, length)| start.elapsed().div_duration_f64(length).min(1.0))
    }

    pub fn batch_early(&mut self) {
        self.batch_after = BATCH_EARLY_AFTER;
    }

    /// Each target gets a case past 2^31 elements, at the latest once half of the time is spent.
    pub fn insist_on_huge_cases(&mut self) {
        self.accounts.iter_mut().for_each(|account| account.huge_tries = HUGE_TRIES);
    }

    pub fn set_weights(&mut self, weights: impl IntoIterator<Item = f64>) {
        self.accounts.iter_mut().zip(weights).for_each(|(account, weight)| account.weight = Some(weight));
    }

    /// One that was skipped may be followed by a few others.
    pub fn count_huge_case(&mut self, target: usize, verdict: &Verdict) {
        if !matches!(verdict, Verdict::Skip(_) | Verdict::Refused(_)) {
            self.accounts[target].huge_tries = 0;
        }
    }

    fn lacking_a_huge_case(&self, lane: Lane) -> Option<usize> {
        let is_late = self.progress() >= 0.5 && matches!(lane, Lane::All | Lane::Large);
        let lacks = |it: &Account| it.huge_tries > 0 && it.checked && !it.closed && it.running == 0;
        is_late.then(|| self.accounts.iter().position(lacks)).flatten()
    }

    /// A target that has had far fewer cases than most. It gets more, in up to twice the usual time.
    fn lagging(&self, lane: Lane) -> Option<usize> {
        let open = || self.accounts.iter().enumerate().filter(|(_, account)| !account.closed);
        let factor = match lane {
            _ if self.cases.is_some() || open().count() < 3 => return None,
            Lane::All => 2,
            // There the weights are meant to make the counts differ.
            Lane::Small => 4,
            Lane::Large | Lane::Dry => return None,
        };
        let mut counts: Vec<u64> = open().map(|(_, account)| account.issued).collect();
        let (middle, time) = (counts.len() / 2, |account: &Account| account.total[lane as usize]);
        let most = 2 * open().map(|(_, account)| time(account)).sum::<Duration>() / counts.len() as u32;
        let least = (*counts.select_nth_unstable(middle).1 / factor).max(1);
        let behind = open().filter(|(_, it)| it.issued < least && time(it) <= most && it.running == 0);
        behind.min_by_key(|(_, account)| account.issued).map(|(target, _)| target)
    }

    pub fn next(&mut self, lane: Lane) -> Option<Ticket> {
        // However short the time, every target gets a few tries at having a case checked.
        let in_time = !self.is_overdue();
        let is_open = |account: &Account| {
            account.takes_turns_in(lane)
                && self.cases.is_none_or(|cases| self.shard.index(account.issued) < cases)
                && (in_time || account.is_starting())
        };
        let open = self.accounts.iter().enumerate().filter(|(_, account)| is_open(account));
        let lacking = self.lacking_a_huge_case(lane).filter(|_| in_time);
        let lagging = self.lagging(lane).filter(|_| in_time);
        let least_time = || open.min_by_key(|(_, it)| (it.running, it.served(lane), it.issued));
        let target = lacking.or(lagging).or_else(|| Some(least_time()?.0))?;
        let account = &mut self.accounts[target];
        // Part of a case's cost counts in advance. Else one huge case would take all of a short
        // campaign's time for a target, before the small ones had any.
        let (spent, shares) = (account.spent[lane as usize], lane.shares());
        let due = |scale: usize| (spent[scale] + self.usual[scale] / 4).div_f64(shares[scale]);
        let scales = (0..shares.len()).filter(|&scale| shares[scale] > 0.0);
        let is_early = self.spent < self.small_until && matches!(lane, Lane::All | Lane::Small);
        let scales = scales.filter(|&scale| !is_early || matches!(Scale::ALL[scale], Scale::Tiny | Scale::Small));
        let scale = self.cases.is_none().then_some(match lacking {
            Some(_) => Scale::Huge,
            // Where jobs have lanes, a target that cannot run in batches always lags, and needs its other sizes.
            None if account.is_starting() || lagging.is_some() && lane == Lane::All => Scale::Tiny,
            None => Scale::ALL[scales.min_by_key(|&scale| due(scale))?],
        });
        let must_be_huge = scale == Some(Scale::Huge) && account.huge_tries > 0 && lane != Lane::Dry;
        account.huge_tries -= u32::from(must_be_huge);
        account.running += u32::from(lane != Lane::All);
        account.issued += 1;
        Some(Ticket { target, lane, index: self.shard.index(account.issued - 1), scale, must_be_huge })
    }

    /// A turn in the large lane for a case that dry runs have found. It counts towards their time.
    pub fn out_of_turn(&mut self, target: usize) -> Option<Ticket> {
        let in_time = !self.is_overdue();
        let account = Some(&mut self.accounts[target]).filter(|it| in_time && it.takes_turns_in(Lane::Large))?;
        (account.running, account.issued) = (account.running + 1, account.issued + 1);
        let index = self.shard.index(account.issued - 1);
        Some(Ticket { target, lane: Lane::Dry, index, scale: Some(Scale::Huge), must_be_huge: false })
    }

    /// The job is done with what [`Self::next`] gave it.
    pub fn finish(&mut self, ticket: Ticket) {
        self.accounts[ticket.target].running -= u32::from(ticket.lane != Lane::All);
    }

    /// The ticket that was just issued, and as many more of its kind as suit one batch.
    pub fn batch(&mut self, first: Ticket, jobs: usize) -> Vec<Ticket> {
        // Each scale of each target needs a few turns.
        let turn = self.time.map_or(BATCH_TIME, |time| BATCH_TIME.min(time / (40 * self.accounts.len() * jobs) as u32));
        let account = &mut self.accounts[first.target];
        let (done, spent) = (account.done[first.class()], account.spent[first.lane as usize][first.class()]);
        // No more than have been seen, so that few are costlier than any of those.
        let mut count = ((done as f64 * turn.div_duration_f64(spent).min(1.0)) as u64).min(MAX_BATCH);
        if let Some(cases) = self.cases {
            let left = cases.saturating_sub(self.shard.index(account.issued)).div_ceil(self.shard.count.into());
            count = count.min(1 + left / jobs as u64);
        }
        // What the large lane draws is too large for a group.
        let is_alone = account.batching == Batching::Never
            || done < self.batch_after
            || matches!(first.lane, Lane::Large | Lane::Dry);
        let more = if is_alone { 0 } else { count.saturating_sub(1) };
        account.issued += more;
        let later = (account.issued - more..account.issued).map(|nth| Ticket { index: self.shard.index(nth), ..first });
        [first].into_iter().chain(later).collect()
    }

    pub fn batching(&mut self, target: usize) -> &mut Batching {
        &mut self.accounts[target].batching
    }

    /// Counts a case as done.
    pub fn charge(&mut self, ticket: Ticket, time: Duration, answer: &Answer) {
        self.charge_time(ticket, time, 1, answer.cold);
        let account = &mut self.accounts[ticket.target];
        account.done[ticket.class()] += 1;
        account.checked |= matches!(answer.verdict, Verdict::Pass(_) | Verdict::Fail(_));
        account.has_failed |= answer.verdict.failure().is_some();
    }

    /// Charges the ticket its part of a turn in which `among` cases ran. A cold case paid for a worker's start,
    /// which would starve its scale if it counted there.
    pub fn charge_time(&mut self, ticket: Ticket, turn: Duration, among: u32, cold: bool) {
        let (account, scale) = (&mut self.accounts[ticket.target], ticket.class());
        let (time, evened) = (turn / among, USUAL_TURN.mul_f64(turn.div_duration_f64(USUAL_TURN).sqrt()) / among);
        let counted = if ticket.lane == Lane::Small { time.min(evened) } else { time };
        // In the large lane each scale pays for starts, since faults are common there.
        let cost = if cold && ticket.lane != Lane::Large { counted / 64 } else { counted };
        // One huge case may cost more than all of its target's share, and the small ones must still run.
        account.total[ticket.lane as usize] += match ticket.lane {
            Lane::All if ticket.scale == Some(Scale::Huge) => time - cost,
            Lane::Large => evened,
            _ => counted,
        };
        account.spent[ticket.lane as usize][scale] += cost;
        self.usual[scale] = (3 * self.usual[scale] + cost) / 4;
        self.spent += time;
    }

    /// Starting and shrinking count towards the time, for up to half of it. The clock holds even so.
    pub fn charge_overhead(&mut self, time: Duration) {
        let charged = time.min((self.time.unwrap_or_default() / 2).saturating_sub(self.overhead));
        (self.overhead, self.spent) = (self.overhead + charged, self.spent + charged);
    }

    pub fn is_overdue(&self) -> bool {
        self.time.is_some_and(|time| self.spent >= time) || self.by_the_clock() >= self.until
    }

    pub fn close(&mut self, target: usize) {
        self.accounts[target].closed = true;
    }

    pub fn keep_small(&mut self, target: usize) {
        (self.accounts[target].is_kept_small, self.accounts[target].huge_tries) = (true, 0);
    }

    pub fn end_dry_runs(&mut self, target: usize) {
        self.accounts[target].has_no_dry_runs = true;
    }

    pub fn is_closed(&self, target: usize) -> bool {
        self.accounts[target].closed
    }

    pub fn issued(&self) -> u64 {
        self.accounts.iter().map(|account| account.issued).sum()
    }

    /// From 0 to 1.
    pub fn progress(&self) -> f64 {
        let by_time = self.time.map_or(0.0, |time| self.spent.div_duration_f64(time));
        let by_cases = self
            .cases
            .map_or(0.0, |cases| self.shard.index(self.issued()) as f64 / cases as f64 / self.accounts.len() as f64);
        by_time.max(by_cases).max(self.by_the_clock()).min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::verdict::{Failure, Kind};

    /// Each target's tiny cases, and the huge ones of all, in 30 s.
    fn counts(huge_case: Duration) -> ([u32; 30], u32) {
        let mut schedule = Schedule::new(30, Shard::default(), None, Some(Duration::from_secs(30)));
        let (mut tiny, mut huge, passed) = ([0; 30], 0, Verdict::Pass(Default::default()).into());
        while let Some(ticket) = schedule.next(Lane::All) {
            let is_huge = ticket.scale == Some(Scale::Huge);
            tiny[ticket.target] += u32::from(ticket.scale == Some(Scale::Tiny));
            huge += u32::from(is_huge);
            schedule.charge(ticket, if is_huge { huge_case } else { Duration::from_millis(1) }, &passed);
        }
        (tiny, huge)
    }

    #[test]
    fn a_slow_target_catches_up_with_tiny_cases_but_takes_no_more_than_twice_its_time() {
        let mut schedule = Schedule::new(10, Shard::default(), None, Some(Duration::from_secs(100)));
        let passed = Verdict::Pass(Default::default()).into();
        while let Some(ticket) = schedule.next(Lane::All) {
            let slowness = [8, 1000].get(ticket.target).copied().unwrap_or(1);
            let usual = if ticket.scale == Some(Scale::Tiny) { 1 } else { 5 };
            schedule.charge(ticket, Duration::from_millis(slowness * usual), &passed);
        }
        let [slow, slowest, usual, ..] = &schedule.accounts[..] else { panic!() };
        assert!(slow.issued > usual.issued / 4, "{} {}", slow.issued, usual.issued);
        assert!(slowest.total[0] < Duration::from_secs(22), "{:?}", slowest.total[0]);
    }

    #[test]
    fn shrinking_counts_towards_the_time_but_leaves_half_to_the_search() {
        let mut schedule = Schedule::new(1, Shard::default(), None, Some(Duration::from_secs(300)));
        schedule.charge_overhead(Duration::from_secs(60));
        assert_eq!(schedule.progress(), 0.2);
        schedule.charge_overhead(Duration::from_secs(600));
        assert_eq!(schedule.progress(), 0.5);
        assert!(!schedule.is_overdue());
        schedule.keep_time(Instant::now(), Duration::ZERO, 1.0);
        assert!(schedule.is_overdue());
    }

    #[test]
    fn a_target_whose_time_went_on_one_case_still_gets_a_huge_one() {
        let mut schedule = Schedule::new(30, Shard::default(), None, Some(Duration::from_secs(30)));
        schedule.insist_on_huge_cases();
        let (mut draws, passed): ([u32; 30], Answer) = ([0; 30], Verdict::Pass(Default::default()).into());
        while let Some(ticket @ Ticket { target, must_be_huge, .. }) = schedule.next(Lane::All) {
            draws[target] += u32::from(must_be_huge);
            // The first target's cases pass 2^31 at the third draw, and the second's never do.
            if must_be_huge && draws[target] < [3, u32::MAX].get(target).copied().unwrap_or(1) {
                continue;
            } else if must_be_huge {
                schedule.count_huge_case(target, &passed.verdict);
            }
            let milliseconds = if (target, ticket.index) == (2, 0) { 5000 } else { 1 + 200 * u64::from(must_be_huge) };
            schedule.charge(ticket, Duration::from_millis(milliseconds), &passed);
        }
        assert_eq!(draws[..4], [3, HUGE_TRIES, 1, 1]);
    }

    #[test]
    fn a_target_that_is_kept_small_gets_no_turn_in_the_large_lane() {
        let mut schedule = Schedule::new(2, Shard::default(), None, Some(Duration::from_secs(100)));
        schedule.keep_small(0);
        let turns = [Lane::Large, Lane::Large, Lane::Small].map(|lane| schedule.next(lane).unwrap().target);
        assert_eq!(turns, [1, 1, 0]);
    }

    #[test]
    fn dry_runs_are_for_targets_that_work_and_use_up_no_try_at_a_huge_case() {
        let mut schedule = Schedule::new(3, Shard::default(), None, Some(Duration::from_secs(100)));
        schedule.insist_on_huge_cases();
        (schedule.accounts[1].checked, schedule.accounts[2].checked) = (true, true);
        schedule.end_dry_runs(1);
        let turns = [(); 5].map(|()| {
            let ticket = schedule.next(Lane::Dry).unwrap();
            schedule.charge_time(ticket, Duration::from_millis(100), 1, false);
            (ticket.target, ticket.scale.unwrap())
        });
        assert!(Scale::ALL.iter().all(|&scale| turns.contains(&(2, scale))), "{turns:?}");
        assert_eq!(schedule.accounts[2].huge_tries, HUGE_TRIES);
    }

    #[test]
    fn two_jobs_keep_to_different_targets_and_one_with_more_weight_gets_more_time() {
        let mut schedule = Schedule::new(4, Shard::default(), None, Some(Duration::from_secs(100)));
        schedule.set_weights([4.0, 2.0, 2.0, 2.0]);
        let passed = Verdict::Pass(Default::default()).into();
        while let [Some(one), Some(other)] = [(); 2].map(|()| schedule.next(Lane::Small)) {
            assert_ne!(one.target, other.target);
            for ticket in [one, other] {
                schedule.charge(ticket, Duration::from_millis(100), &passed);
                schedule.finish(ticket);
            }
        }
        let counts = schedule.accounts.iter().map(|account| (account.issued + 5) / 10);
        assert_eq!(Vec::from_iter(counts), [40, 20, 20, 20]);
    }

    #[test]
    fn four_times_the_weight_gets_twice_as_much_of_the_large_lane() {
        let mut schedule = Schedule::new(4, Shard::default(), None, Some(Duration::from_secs(100)));
        let passed = Verdict::Pass(Default::default()).into();
        schedule.set_weights([1.0, 1.0, 4.0, 1.0]);
        while let Some(ticket) = schedule.next(Lane::Large) {
            schedule.charge(ticket, Duration::from_millis(125), &passed);
            schedule.finish(ticket);
        }
        assert_eq!(Vec::from_iter(schedule.accounts.iter().map(|account| account.issued)), [160, 160, 320, 160]);
    }

    #[test]
    fn a_target_that_has_failed_gets_more_of_the_large_lane() {
        let mut schedule = Schedule::new(2, Shard::default(), None, Some(Duration::from_secs(24)));
        while let Some(ticket) = schedule.next(Lane::Large) {
            let verdict = match (ticket.target, ticket.index) {
                (1, 0) => Failure::new(Kind::Launch, "").into(),
                _ => Verdict::Pass(Default::default()),
            };
            schedule.charge(ticket, USUAL_TURN, &verdict.into());
            schedule.finish(ticket);
        }
        assert_eq!([0, 1].map(|target| schedule.accounts[target].issued), [50, 70]);
    }

    #[test]
    fn in_the_large_lane_a_target_that_is_16_times_as_slow_gets_a_quarter_of_the_cases() {
        let mut schedule = Schedule::new(2, Shard::default(), None, Some(Duration::from_secs(200)));
        let passed = Verdict::Pass(Default::default()).into();
        while let Some(ticket) = schedule.next(Lane::Large) {
            schedule.charge(ticket, Duration::from_millis([1600, 100][ticket.target]), &passed);
            schedule.finish(ticket);
        }
        assert_eq!([0, 1].map(|target| (schedule.accounts[target].issued + 5) / 10), [10, 40]);
    }

    #[test]
    fn in_a_lane_a_slow_target_gets_each_size() {
        let mut schedule = Schedule::new(10, Shard::default(), None, Some(Duration::from_secs(20)));
        let passed = Verdict::Pass(Default::default()).into();
        while let Some(ticket) = schedule.next(Lane::Small) {
            schedule.charge(ticket, Duration::from_millis(if ticket.target == 0 { 50 } else { 1 }), &passed);
            schedule.finish(ticket);
        }
        assert_eq!(schedule.accounts[0].done.map(|done| done > 4), [true, true, true, false, true]);
    }

    #[test]
    fn a_stall_or_a_slow_start_leaves_a_target_most_of_its_cases() {
        let mut schedule = Schedule::new(10, Shard::default(), None, Some(Duration::from_secs(60)));
        while let Some(ticket @ Ticket { target, index, .. }) = schedule.next(Lane::Small) {
            let is_held_up = [(0, 0), (1, 20)].contains(&(target, index));
            let answer = Answer { cold: index == 0, ..Verdict::Pass(Default::default()).into() };
            schedule.charge(ticket, Duration::from_millis(if is_held_up { 6000 } else { 4 }), &answer);
            schedule.finish(ticket);
        }
        let [cold, stalled, usual] = [0, 1, 2].map(|target| schedule.accounts[target].issued);
        assert!(4 * cold.min(stalled) > 3 * usual, "{cold} {stalled} {usual}");
    }

    #[test]
    fn a_light_target_whose_share_goes_on_a_start_in_each_job_catches_up() {
        let mut schedule = Schedule::new(20, Shard::default(), None, Some(Duration::from_secs(80)));
        schedule.set_weights([1.0].into_iter().chain([5.0; 19]));
        let passed = Verdict::Pass(Default::default()).into();
        while let Some(ticket @ Ticket { target, index, .. }) = schedule.next(Lane::Small) {
            schedule.charge(ticket, Duration::from_millis(if target == 0 && index < 8 { 500 } else { 4 }), &passed);
            schedule.finish(ticket);
        }
        let [light, usual] = [0, 1].map(|target| &schedule.accounts[target]);
        assert!((usual.issued / 5..usual.issued / 3).contains(&light.issued), "{} {}", light.issued, usual.issued);
        assert_eq!(light.done.map(|done| done > 10), [true, true, true, false, true]);
    }

    #[test]
    fn costly_cases_come_early_and_starve_no_target() {
        for (seconds, least) in [(1, 15), (4, 2)] {
            let (tiny, huge) = counts(Duration::from_secs(seconds));
            assert!(huge >= least && tiny.iter().all(|&cases| cases >= 20), "{huge} {tiny:?}");
        }
    }
}
