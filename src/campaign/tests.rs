//! How a campaign and its triage treat a GPU, on a scripted one.

use std::sync::Arc;

use super::{Settings, Summary, fuzz};
use crate::device::Guards::{Sink, Unmapped};
use crate::model::case::Case;
use crate::runner::scripted::{self, On, Shows};
use crate::target::{Tools, find_one};

fn campaign(cases: u64, script: fn(On, &Case) -> Shows) -> (Summary, Vec<(On, Shows)>) {
    let (corpus, (backend, log)) = (tempfile::tempdir().unwrap(), scripted::gpu(script));
    let settings =
        Settings { cases: Some(cases), seed: 1, jobs: 1, corpus: corpus.path().into(), ..Settings::default() };
    let target = Arc::new(find_one("relu", &Tools::default()).unwrap());
    let summary = fuzz(&[target], &backend, &settings, &|_| {}).unwrap();
    (summary, log.lock().unwrap().clone())
}

fn faults(log: &[(On, Shows)]) -> usize {
    log.iter().filter(|(_, shows)| *shows == Shows::Fault).count()
}

fn is_wide(case: &Case) -> bool {
    case.dims["cols"] > 40
}

#[test]
fn a_fault_is_shrunk_against_the_sink_and_confirmed_without_it() {
    let (summary, log) = campaign(300, |on, case| match on {
        On::Gpu(Unmapped) if is_wide(case) => Shows::Fault,
        On::Gpu(Sink) if is_wide(case) => Shows::Overrun,
        _ => Shows::Nothing,
    });
    let [finding] = &summary.targets[0].findings[..] else { panic!("{summary:?}") };
    assert_eq!((finding.saved.case.dims["cols"], finding.saved.reproduced), (41, [1, 1]));
    // One found it, and one confirmed the shrunk case. The rest of the campaign has the sink.
    assert_eq!(faults(&log), 2);
    assert_eq!(summary.targets[0].guards, [Unmapped, Sink]);
    assert_eq!(log.iter().rfind(|(on, _)| matches!(on, On::Batch(_))).unwrap().0, On::Batch(Sink));
}

#[test]
fn what_the_sink_misses_is_shrunk_within_ten_faults() {
    let (summary, log) = campaign(300, |on, case| {
        if on == On::Gpu(Unmapped) && case.dims["cols"] > 40_000 { Shows::Fault } else { Shows::Nothing }
    });
    assert!(summary.targets[0].findings[0].saved.explanation.unfinished);
    // One found it, ten shrank it, two explained it and one confirmed it.
    assert!((11..=14).contains(&faults(&log)), "{}", faults(&log));
}

#[test]
fn a_huge_overrun_is_shrunk_on_the_emulator_unless_that_misses_what_the_gpu_sees() {
    fn past(case: &Case, elements: i64) -> Shows {
        if case.dims["rows"] * case.dims["cols"] > elements { Shows::Overrun } else { Shows::Nothing }
    }
    let shrunk = |script| {
        let (summary, log) = campaign(30, script);
        let found = log.iter().position(|(_, shows)| *shows == Shows::Overrun).unwrap();
        let with_sink = log[found..].iter().filter(|(on, _)| *on == On::Gpu(Sink)).count();
        (summary.targets[0].findings[0].saved.case.dims.values().product::<i64>(), with_sink)
    };
    let (size, few) = shrunk(|_, case| past(case, 30_000_000));
    let (least, many) = shrunk(|on, case| past(case, if on == On::Emulator { 40_000_000 } else { 30_000_000 }));
    assert_eq!([size, least], [30_000_001; 2]);
    assert!(few + 20 < many, "{few} {many}");
}

#[test]
fn the_emulator_screens_a_target_that_faults_despite_the_sink() {
    let (summary, log) = campaign(300, |on, case| match on {
        _ if !is_wide(case) => Shows::Nothing,
        On::Emulator => Shows::Overrun,
        _ => Shows::Fault,
    });
    let target = &summary.targets[0];
    assert_eq!((target.cases.failed, target.cases.total(), summary.errors.len()), (4, 300, 0));
    assert!(target.skip_reasons["the emulator foresaw another fault of a kind already seen"] > 50);
    assert_eq!((target.findings[0].saved.finding.source().unwrap().as_str(), faults(&log)), ("kernel.cu:7", 5));
}

#[test]
fn a_search_ends_after_forty_faults_that_nothing_foresees() {
    let (summary, _) =
        campaign(10_000, |on, case| if on != On::Emulator && is_wide(case) { Shows::Fault } else { Shows::Nothing });
    assert!((40..=41).contains(&summary.targets[0].cases.failed), "{}", summary.targets[0].cases);
    assert_eq!(
        summary.errors[0].message(),
        "relu: its search ended early, after 40 faults, of which a timeout counts as four"
    );
}

#[test]
fn the_kernels_that_ran_are_listed_with_whether_they_had_a_huge_case() {
    let (summary, _) = campaign(100, |_, _| Shows::Nothing);
    let kernels = Vec::from_iter(summary.targets[0].kernels.iter().map(|(name, huge)| (name.as_str(), *huge)));
    assert_eq!(kernels, [("for_bf16", false), ("for_f16", false), ("for_f32", false), ("for_f64", false)]);
}
