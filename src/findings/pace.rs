//! The limits that a campaign puts on one triage.

use std::time::{Duration, Instant};

/// The GPU faults that one triage may cost.
const MAX_FAULTS: u32 = 10;

/// What a campaign can spare for a triage. The default is what one usually gets.
#[derive(Clone, Copy)]
pub struct Pace {
    /// By when shrinking should be over.
    pub deadline: Option<Instant>,
    /// Once costly probes have taken this long, only cheap ones run.
    pub for_large_probes: Duration,
    /// With no time for those from the start, a cheap one must fail within this time for shrinking to go on.
    pub for_a_glance: Duration,
    pub faults: u32,
    /// Shrinking ends once the oracle has met a misaligned access.
    pub avoids_misaligned: bool,
    /// The failure is saved with no further run.
    pub as_found: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            deadline: None,
            for_large_probes: Duration::MAX,
            for_a_glance: Duration::MAX,
            faults: MAX_FAULTS,
            avoids_misaligned: false,
            as_found: false,
        }
    }
}
