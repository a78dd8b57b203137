//! How a campaign and its triage treat a GPU, on a scripted one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Settings, Summary, fuzz};
use crate::device::Guards::{Sink, Unmapped};
use crate::findings::corpus::Saved;
use crate::findings::{Pace, RawFailure, Triage};
use crate::model::case::Case;
use crate::model::verdict::{Effort, Failure, Kind};
use crate::runner::Oracle;
use crate::runner::scripted::{self, On, Shows};
use crate::search::given::build_case;
use crate::search::space::Space;
use crate::target::{Target, Tools, find_one};

type Script = fn(On, &Case) -> Shows;
type Ran = (Summary, Vec<(On, Shows)>);

fn run(targets: &[Arc<Target>], settings: Settings, script: Script) -> Ran {
    let (corpus, (backend, log)) = (tempfile::tempdir().unwrap(), scripted::gpu(script));
    let summary = fuzz(targets, &backend, &Settings { seed: 1, corpus: corpus.path().into(), ..settings }, &|_| {});
    (summary.unwrap(), log.lock().unwrap().clone())
}

fn campaign(cases: u64, script: Script) -> Ran {
    let target = Arc::new(find_one("relu", &Tools::default()).unwrap());
    run(&[target], Settings { cases: Some(cases), jobs: 1, ..Settings::default() }, script)
}

/// Targets that only a GPU can run, and whose host code is slow.
fn like_stock_ops<const N: usize>(names: [&str; N]) -> [Arc<Target>; N] {
    names.map(|name| {
        let mut target = find_one(name, &Tools::default()).unwrap();
        let profile = &mut Arc::get_mut(&mut target.manifest).unwrap().profile;
        (profile.can_emulate, profile.is_host_bound) = (false, true);
        Arc::new(target)
    })
}

/// More targets than jobs. The time matters only as a share for large probes.
fn crowded(script: Script) -> Ran {
    let settings = Settings { time: Some(Duration::from_secs(2)), jobs: 2, ..Settings::default() };
    run(&like_stock_ops(["relu", "silu", "gelu", "strided_copy"]), settings, script)
}

fn saved(summary: &Summary) -> impl Iterator<Item = &Saved> {
    summary.targets.iter().flat_map(|target| &target.findings).map(|finding| &finding.saved)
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

#[test]
fn a_defect_that_several_targets_share_is_shrunk_once_for_each_job_at_most() {
    let (summary, _) =
        crowded(|_, case| if case.tensors["x"].layout.numel() > 4 { Shows::Rejected } else { Shows::Nothing });
    let shrunk = saved(&summary).filter(|saved| !saved.explanation.unfinished).count();
    assert!(saved(&summary).count() == 4 && (1..=2).contains(&shrunk), "{summary:?}");
}

#[test]
fn among_many_targets_a_misaligned_access_costs_each_one_fault() {
    let (summary, log) = crowded(|_, case| {
        let x = &case.tensors["x"];
        if (x.layout.offset * x.dtype.size()).is_multiple_of(16) { Shows::Nothing } else { Shows::Misaligned }
    });
    let (found, faults) = (saved(&summary).count(), log.iter().filter(|(_, it)| *it == Shows::Misaligned).count());
    // Two jobs may be at one target.
    assert!(found > 0 && faults <= 2 * found, "{found} {faults}");
    assert!(summary.targets[3].skip_reasons["a tensor is not aligned, and the target has faulted on that"] > 0);
}

#[test]
fn a_misaligned_access_that_a_probe_meets_ends_the_shrinking_and_is_saved() {
    // Until there is a fault, only probes have a sink.
    let script: Script = |on, case| match case.tensors["x"].layout.numel() {
        65.. => Shows::Rejected,
        _ if on == On::Gpu(Sink) => Shows::Misaligned,
        _ => Shows::Nothing,
    };
    let count = |avoids_misaligned| {
        let (.., shown) = triage(Pace { avoids_misaligned, ..Pace::default() }, Kind::Launch, script);
        shown.into_iter().filter(|it| *it == Shows::Misaligned).count()
    };
    assert!(count(true) == 1 && count(false) > 1);
    let (summary, _) = crowded(script);
    assert!(saved(&summary).any(|saved| saved.finding.kind == Kind::Misaligned), "{summary:?}");
}

#[test]
fn a_misaligned_access_that_ends_a_search_is_not_put_down_to_the_next_target() {
    let (summary, _) = crowded(|_, case| if case.op == "relu" { Shows::Misaligned } else { Shows::Nothing });
    let has_findings = Vec::from_iter(summary.targets.iter().map(|target| !target.findings.is_empty()));
    assert_eq!((has_findings, summary.errors.len()), (vec![true, false, false, false], 1), "{:?}", summary.errors);
}

#[test]
fn among_many_targets_an_empty_dim_that_faults_is_left_out() {
    let (summary, log) =
        crowded(|_, case| if case.dims.get("rows") == Some(&0) { Shows::Fault } else { Shows::Nothing });
    let failed = summary.targets.iter().map(|target| target.cases.failed);
    // What was drawn before the first fault may still run.
    assert!(faults(&log) > 0 && failed.max() < Some(8) && summary.errors.is_empty(), "{summary:?}");
}

/// A campaign in stages, on a GPU of 78 GiB.
fn staged(script: Script) -> Ran {
    let mut targets = like_stock_ops(["relu"; 6]);
    for target in &mut targets {
        let profile = &mut Arc::get_mut(&mut Arc::get_mut(target).unwrap().manifest).unwrap().profile;
        (profile.has_dry_runs, profile.is_slow_when_huge) = (true, true);
    }
    let (mut backend, log) = scripted::gpu(script);
    (backend.info.free_memory, backend.max_memory) = (78 << 30, 75 << 30);
    let (corpus, time) = (tempfile::tempdir().unwrap(), Some(Duration::from_secs(4)));
    let settings = Settings { time, jobs: 5, corpus: corpus.path().into(), ..Settings::default() };
    (fuzz(&targets, &backend, &settings, &|_| {}).unwrap(), log.lock().unwrap().clone())
}

/// No boundary, so that no case has this many rows by chance.
const TALL: i64 = (1 << 31) + 1_234_567;

fn is_tall(case: &Case) -> bool {
    case.dims["rows"] >= TALL
}

#[test]
fn what_a_dry_run_foresees_is_shrunk_there_and_found_by_a_real_run() {
    let (summary, log) = staged(|on, case| match on {
        _ if !is_tall(case) => Shows::Nothing,
        // No real case would meet this one size by chance, or shrink to it.
        On::Gpu(_) if case.dims.values().product::<i64>() != TALL || case.dtype.size() != 4 => Shows::Nothing,
        _ => Shows::Rejected,
    });
    assert!(log.iter().position(|(on, _)| *on == On::Host) > Some(10), "small cases come first");
    assert!(summary.targets.iter().all(|target| target.dry_runs > 0 && target.findings.len() == 1), "{summary:?}");
    assert!(saved(&summary).all(|saved| saved.case.dims["rows"] == TALL));
    let real = log.iter().filter(|(on, shows)| matches!(on, On::Gpu(_)) && *shows == Shows::Rejected);
    // No lead runs twice. The targets share a folder, so each but the first may also replay the file there.
    assert!(real.count() < 2 * summary.targets.len());
}

#[test]
fn a_small_case_that_launches_a_new_kernel_in_a_dry_run_gets_a_real_one() {
    static FIRST: Mutex<Option<Case>> = Mutex::new(None);
    let (summary, _) = staged(|on, case| {
        let mut first = FIRST.lock().unwrap();
        if on == On::Host && first.is_none() && (64..1000).contains(&case.tensors["x"].layout.span()) {
            *first = Some(case.clone()).filter(|case| case.tensors["x"].layout.numel() < 1000 && is_wide(case));
        }
        if first.as_ref() == Some(case) { Shows::RareKernel } else { Shows::Nothing }
    });
    assert_eq!(summary.targets.iter().filter(|target| target.kernels.contains_key("rare")).count(), 1);
}

#[test]
fn a_failure_that_only_dry_runs_show_is_no_finding() {
    let (summary, log) =
        staged(|on, case| if on == On::Host && is_tall(case) { Shows::Rejected } else { Shows::Nothing });
    assert!(log.contains(&(On::Host, Shows::Rejected)));
    assert!(summary.targets.iter().all(|target| target.cases.failed == 0 && target.findings.is_empty()));
}

#[test]
fn a_target_whose_dry_runs_cost_their_process_gets_few_and_real_huge_cases_all_the_same() {
    let (summary, _) = staged(|on, _| if on == On::Host { Shows::Fault } else { Shows::Nothing });
    assert!(summary.targets.iter().all(|target| (3..6).contains(&target.dry_runs) && target.huge > 0), "{summary:?}");
}

/// What triage makes of this failure in a case of these dims, and what the GPU showed meanwhile.
fn triage_of(
    target: &Arc<Target>,
    dims: &[(&str, &str)],
    failure: Failure,
    pace: Pace,
    script: Script,
) -> (Saved, Vec<Shows>) {
    let (backend, log) = scripted::gpu(script);
    let (space, dims) = (Space::of(target).unwrap(), dims.iter().map(|&(dim, n)| (dim.into(), n.into())));
    let case = build_case(&space, &Vec::from_iter(dims), &[], 0).unwrap();
    let (mut oracle, raw) = (Oracle::new(&backend), RawFailure::all(&case, &failure.into(), Effort::Quick).remove(0));
    let saved = Triage::new(&mut oracle, target, &space, Vec::new()).at(pace).run(raw).unwrap().unwrap();
    let shown = log.lock().unwrap().iter().filter(|(on, _)| *on != On::Emulator).map(|(_, it)| *it).collect();
    (saved, shown)
}

/// The elements that are left of 81 million, whether shrinking stopped early, and what the GPU showed meanwhile.
fn triage(pace: Pace, kind: Kind, script: Script) -> (i64, bool, Vec<Shows>) {
    let (target, dims) = (Arc::new(find_one("relu", &Tools::default()).unwrap()), [("rows", "9000"), ("cols", "9000")]);
    let (saved, shown) = triage_of(&target, &dims, Failure::new(kind, "failed"), pace, script);
    (saved.case.dims.values().product(), saved.explanation.unfinished, shown)
}

fn hurried() -> Pace {
    Pace { for_large_probes: Duration::ZERO, ..Pace::default() }
}

#[test]
fn with_no_time_for_large_probes_only_a_few_small_ones_run() {
    fn past<const N: i64>(_: On, case: &Case) -> Shows {
        if case.dims["rows"] * case.dims["cols"] > N { Shows::Rejected } else { Shows::Nothing }
    }
    let (size, unfinished, shown) = triage(hurried(), Kind::Launch, past::<30_000_000>);
    assert_eq!((size, unfinished), (81_000_000, true));
    assert_eq!(shown, [vec![Shows::Rejected], vec![Shows::Nothing; 12]].concat());
    assert_eq!(triage(Pace::default(), Kind::Launch, past::<30_000_000>).0, 30_000_001);
    assert_eq!(triage(hurried(), Kind::Launch, past::<5000>).0, 5001);
    assert_eq!(triage(Pace { for_a_glance: Duration::ZERO, ..hurried() }, Kind::Launch, past::<5000>).0, 81_000_000);
}

#[test]
fn with_no_time_for_large_probes_a_fault_is_not_repeated() {
    let script: Script =
        |_, case| if case.dims["rows"] * case.dims["cols"] > 30_000_000 { Shows::Fault } else { Shows::Nothing };
    assert!(!triage(hurried(), Kind::OutOfBounds, script).2.contains(&Shows::Fault));
    assert!(triage(Pace::default(), Kind::OutOfBounds, script).2.contains(&Shows::Fault));
}

#[test]
fn a_wrong_output_stays_a_finding_when_the_backward_pass_faults_on_the_next_run() {
    let triaged = |script: Script| {
        let [mut target] = like_stock_ops(["relu"]);
        Arc::get_mut(&mut Arc::get_mut(&mut target).unwrap().manifest).unwrap().profile.sink_is_costly = true;
        let wrong = Failure::new(Kind::Mismatch, "wrong").of("y");
        let (saved, shown) = triage_of(&target, &[("rows", "90")], wrong, Pace::default(), script);
        let faults = shown.iter().filter(|shows| **shows == Shows::BackwardFault).count();
        (saved.finding.kind, saved.reproduced, faults)
    };
    assert_eq!(triaged(|_, _| Shows::BackwardFault), (Kind::Mismatch, [1, 1], 2));
    let (kind, reproduced, _) =
        triaged(|on, _| if on == On::Gpu(Sink) { Shows::WrongOutput } else { Shows::BackwardFault });
    assert_eq!((kind, reproduced), (Kind::Mismatch, [2, 2]));
}
