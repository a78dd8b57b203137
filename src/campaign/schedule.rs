//! Which case comes next.

use std::time::Duration;

use crate::generate::Scale;

/// Each scale's share of a target's time, so that huge cases come early and often and do not
/// starve the small ones.
const SHARES: [f64; 5] = [0.12, 0.22, 0.2, 0.4, 0.06];

#[derive(Clone, Default)]
struct Account {
    issued: u64,
    spent: [Duration; 5],
    closed: bool,
}

#[derive(Clone, Copy)]
pub struct Ticket {
    pub target: usize,
    pub index: u64,
    /// `None` when cases are counted, for they must then not depend on timing.
    pub scale: Option<Scale>,
}

pub struct Schedule {
    accounts: Vec<Account>,
    cases: Option<u64>,
    /// For all jobs together. Shrinking is not charged to it.
    time: Option<Duration>,
    spent: Duration,
}

impl Schedule {
    pub fn new(targets: usize, cases: Option<u64>, time: Option<Duration>) -> Self {
        Self { accounts: vec![Account::default(); targets], cases, time, spent: Duration::ZERO }
    }

    pub fn next(&mut self) -> Option<Ticket> {
        // However short the time, every target gets a case.
        let in_time = self.time.is_none_or(|time| self.spent < time);
        let is_open = |account: &Account| {
            !account.closed && self.cases.is_none_or(|cases| account.issued < cases) && (in_time || account.issued == 0)
        };
        let open = self.accounts.iter_mut().enumerate().filter(|(_, account)| is_open(account));
        let (target, account) =
            open.min_by_key(|(_, account)| (account.spent.iter().sum::<Duration>(), account.issued))?;
        let behind = (0..SHARES.len()).min_by_key(|&scale| account.spent[scale].div_f64(SHARES[scale]))?;
        account.issued += 1;
        Some(Ticket { target, index: account.issued - 1, scale: self.cases.is_none().then_some(Scale::ALL[behind]) })
    }

    pub fn charge(&mut self, ticket: Ticket, time: Duration) {
        self.accounts[ticket.target].spent[ticket.scale.map_or(0, |scale| scale as usize)] += time;
        self.spent += time;
    }

    pub fn close(&mut self, target: usize) {
        self.accounts[target].closed = true;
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
        let by_cases = self.cases.map_or(0.0, |cases| self.issued() as f64 / cases as f64 / self.accounts.len() as f64);
        by_time.max(by_cases).min(1.0)
    }
}
