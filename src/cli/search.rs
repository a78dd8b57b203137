//! `warpfuzz fuzz`, and `warpfuzz ci`, which replays the corpus first.

use std::num::NonZero;
use std::time::Duration;

use super::args::Search;
use super::{Session, random_seed};
use crate::campaign::{self, Event, Settings, Summary};
use crate::model::error::{Error, Result};
use crate::report::{self, Document};
use crate::runner::Backend;
use crate::target;

const DEFAULT_TIME: Duration = Duration::from_secs(30);
const CI_CASES: Option<NonZero<u64>> = NonZero::new(200);

impl Session {
    pub(super) fn open_for(&mut self, search: &Search) -> Result<()> {
        // Shards split one sequence of cases, so they must agree on the seed.
        let seed = search.seed.or(search.shard.map(|_| 0)).unwrap_or_else(random_seed);
        (self.seed, self.shard) = (Some(seed), search.shard);
        self.open(&search.run).map(drop)
    }

    fn backend(&self) -> Result<&Backend> {
        self.backend.as_ref().ok_or_else(|| Error::harness("no device is open"))
    }

    pub(super) fn fuzz(
        &self,
        Search { targets, time, cases, jobs, fail_fast, no_shrink, run, .. }: Search,
    ) -> Result<Summary> {
        let backend = self.backend()?;
        let targets = target::find_all(&targets, &backend.tools)?;
        let learnt = targets.iter().filter(|target| target.learnt().is_some());
        learnt.for_each(|target| self.console.status(&report::describe_learnt(target)));
        let is_long = time >= Some(campaign::PUNCTUAL_FROM);
        let settings = Settings {
            time: time.or(cases.is_none().then_some(DEFAULT_TIME)),
            cases: cases.map(u64::from),
            seed: self.seed.unwrap_or_default(),
            shard: self.shard.unwrap_or_default(),
            jobs: jobs.map_or(backend.default_jobs(&targets, cases.is_none(), is_long), usize::from),
            corpus: run.keep.corpus,
            fail_fast,
            no_shrink,
        };
        campaign::fuzz(&targets, backend, &settings, &|event| self.console.show(event))
    }

    pub(super) fn regression_job(&mut self, mut search: Search) -> Result<Document> {
        search.seed.get_or_insert(1);
        search.cases = search.cases.or(CI_CASES.filter(|_| search.time.is_none()));
        search.run.keep.report.get_or_insert("warpfuzz-report".into());
        self.open_for(&search)?;
        // A runner that goes away may send this in place of SIGTERM.
        let hang_up = self.backend()?.interrupt.clone();
        signal_hook::flag::register(signal_hook::consts::SIGHUP, hang_up).map_err(Error::harness)?;
        let (backend, corpus) = (self.backend()?, &self.keep.corpus);
        let paths = Vec::from_iter(corpus.is_dir().then(|| corpus.clone()));
        let replay = || campaign::replay(&paths, None, backend, corpus, &|event| self.console.show(event));
        let replayed = if paths.is_empty() { Summary::default() } else { replay() };
        // What the replay has found is reported, whatever becomes of the search.
        let searched = match (!backend.is_interrupted()).then(|| self.fuzz(search)) {
            Some(Ok(summary)) => summary,
            Some(Err(error)) if !backend.is_interrupted() => {
                self.console.show(Event::Problem(&error));
                Summary { errors: vec![error], ..Summary::default() }
            }
            _ => Summary::default(),
        };
        let (first, second) = (self.document(&replayed), self.document(&searched));
        Ok(Document { seconds: 0.0, ..first }.joined(second))
    }
}
