//! Verdicts in groups against the same cases alone.

use std::ops::Range;

use super::*;
use crate::device::cuda::Gpu;
use crate::device::emu::Emulator;
use crate::device::{Guards, Run};
use crate::model::verdict::{Effort, Kind};
use crate::reference::{Chunk, Readback};
use crate::search::generate::{Limits, Scale};
use crate::target::{Buffer, Tools, find_one};

const OPTIONS: Options = Options::quick(1 << 30);

const BUFFERS: usize = 60;

/// The emulator in a GPU's place. It faults in the first group after `groups_left` more.
struct Grouping {
    emulator: Emulator,
    groups_left: Option<usize>,
}

impl Grouping {
    fn memory(&mut self, plan: &Plan, (index, Buffer { tensor, .. }): (usize, &Buffer)) -> Vec<u8> {
        let (size, mut memory) = (tensor.dtype.size() as usize, vec![0; tensor.bytes() as usize]);
        let device: &mut dyn Readback = &mut self.emulator;
        let elements = device.read(plan, index, u64::MAX).unwrap().bits().unwrap();
        for (flat, bits) in (0..).zip(elements) {
            let at = tensor.layout.offset_of_flat(flat) as usize * size;
            memory[at..at + size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        memory
    }
}

impl Readback for Grouping {
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        self.emulator.stream(buffer, windows, visit)
    }
}

impl Device for Grouping {
    /// A stray access ends the run, as on a GPU, where no value is ever unknown.
    fn run(&mut self, target: &Arc<Target>, plan: &Plan, guards: Guards, effort: Effort) -> Result<Run> {
        let run = self.emulator.run(target, plan, guards, effort)?;
        Ok(if let Run::Flagged(failure, _) = run { Run::Failed(failure) } else { run })
    }

    fn group_buffers(&self) -> Option<usize> {
        Some(BUFFERS)
    }

    fn run_group(&mut self, target: &Arc<Target>, plans: &[&Plan], _: Guards) -> Result<Group> {
        self.groups_left = self.groups_left.unwrap().checked_sub(1);
        if self.is_spent() {
            return Ok(Group { ended: Vec::new(), fault: Some(Failure::new(Kind::Crash, "a fault")), compiled: None });
        }
        let ended = |plan: &&Plan| {
            let run = self.run(target, plan, OPTIONS.guards, OPTIONS.effort).unwrap();
            let buffers = plan.buffers.iter().enumerate().filter(|_| !matches!(run, Run::Failed(_)));
            Ended { written: buffers.map(|buffer| self.memory(plan, buffer)).collect(), run, kernels: Vec::new() }
        };
        Ok(Group { ended: plans.iter().map(ended).collect(), ..Group::default() })
    }

    fn is_spent(&self) -> bool {
        self.groups_left.is_none()
    }
}

fn batch(name: &str, scale: Scale, cases: u64) -> (Executor, Batch) {
    let limits = Limits { max_memory: OPTIONS.max_memory, scale: Some(scale) };
    let series = Series { seed: 1, limits, parents: Arc::default() };
    let target = Arc::new(find_one(name, &Tools::default()).unwrap());
    (
        Executor::new(target, &Tools::default()).unwrap(),
        Batch { series, indices: (0..cases).collect(), judges: 2, space: None },
    )
}

/// Returns how many of the cases fail.
fn assert_as_alone(device: &mut dyn Device, name: &str, scale: Scale) -> usize {
    let (mut executor, batch) = batch(name, scale, 300);
    let cases = executor.run_batch(device, &batch, OPTIONS, &mut []).unwrap().cases;
    let settled: Vec<_> = (0..).zip(cases).filter_map(|(index, settled)| Some((index, settled?))).collect();
    assert!(settled.len() > 250, "{name}: only {} cases ran in groups", settled.len());
    for (index, CaseResult { tags, verdict, .. }) in &settled {
        let case = batch.series.case(&executor.space, *index).unwrap();
        let Outcome::Verdict(alone) = executor.run(device, &case, OPTIONS).unwrap() else { panic!("{case}") };
        assert_eq!((tags, verdict), (&Tags::of(&executor.target, &case), &alone), "{name}: {case}");
    }
    settled.iter().filter(|(_, settled)| settled.verdict.failure().is_some()).count()
}

#[test]
fn groups_give_each_case_its_own_verdict() {
    let device = &mut Grouping { emulator: Emulator::default(), groups_left: Some(usize::MAX) };
    assert_eq!(assert_as_alone(device, "index_select", Scale::Tiny), 0);
    assert!(assert_as_alone(device, "known-bugs/farthest-points-batch2", Scale::Tiny) > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_groups_give_each_case_its_own_verdict() {
    let (mut gpu, _) = Gpu::open(0, None, &Default::default()).unwrap().unwrap();
    for name in ["index_select", "max_pool1d", "strided_copy", "sparse_kernel_map", "top_k"] {
        assert_eq!(assert_as_alone(&mut gpu, name, Scale::Tiny) + assert_as_alone(&mut gpu, name, Scale::Small), 0);
    }
}

#[test]
#[ignore = "needs NumPy"]
fn judges_give_each_case_its_own_verdict() {
    let (folder, kernels) = (tempfile::tempdir().unwrap(), std::env::current_dir().unwrap().join("kernels/relu"));
    let launch = std::fs::read_to_string(kernels.join("launch.toml")).unwrap();
    let op = "op = { name = 'own', dims = ['rows', 'cols'], inputs.x = ['rows', 'cols'], outputs.y = ['rows', 'cols'], \
              reference = 'refs.py:own' }";
    let files = [
        ("own.toml", launch.replace(r#"op = "relu""#, op)),
        ("relu.ptx", std::fs::read_to_string(kernels.join("relu.ptx")).unwrap()),
        ("refs.py", "import numpy\ndef own(x): return numpy.maximum(x, 0) + (len(x) == 3)".into()),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let device = &mut Grouping { emulator: Emulator::default(), groups_left: Some(usize::MAX) };
    let (mut executor, mut batch) = batch(folder.path().join("own.toml").to_str().unwrap(), Scale::Tiny, 60);
    // A batch has a limit of time, and the interpreters may take all of that to start.
    let mut by_verdict = [0, 0];
    for _ in 0..10 {
        let cases = executor.run_batch(device, &batch, OPTIONS, &mut []).unwrap().cases;
        for (&index, settled) in batch.indices.iter().zip(&cases).filter_map(|(at, it)| Some((at, it.as_ref()?))) {
            let alone = executor.run(device, &batch.series.case(&executor.space, index).unwrap(), OPTIONS).unwrap();
            assert!(matches!(alone, Outcome::Verdict(ref verdict) if *verdict == settled.verdict), "{alone:?}");
            by_verdict[usize::from(settled.verdict.failure().is_some())] += 1;
        }
        batch.indices = batch.indices.iter().zip(cases).filter(|(_, it)| it.is_none()).map(|(&at, _)| at).collect();
    }
    assert!(by_verdict[0] > 30 && by_verdict[1] > 0, "{by_verdict:?}");
}

#[test]
#[ignore = "needs nvcc"]
fn a_launcher_passes_in_a_group_only_what_it_passes_alone() {
    let device = &mut Grouping { emulator: Emulator::default(), groups_left: Some(usize::MAX) };
    // The second allocates, so its program forks for each case, and it fails in many.
    for name in ["tall_grid", "small_scratch"] {
        let (mut executor, batch) = batch(&format!("examples/launchers/{name}.toml"), Scale::Small, 100);
        let cases = executor.run_batch(device, &batch, OPTIONS, &mut []).unwrap().cases;
        assert!(cases.iter().flatten().count() >= 8, "{name}");
        for (index, settled) in (0..).zip(cases).filter_map(|(index, settled)| Some((index, settled?))) {
            let alone = executor.run(device, &batch.series.case(&executor.space, index).unwrap(), OPTIONS).unwrap();
            assert!(matches!(alone, Outcome::Verdict(ref verdict @ Verdict::Pass(_)) if *verdict == settled.verdict));
        }
    }
}

#[test]
fn a_fault_leaves_its_group_and_all_later_ones_to_run_alone() {
    let (mut executor, batch) = batch("relu", Scale::Tiny, 10_000);
    let device = &mut Grouping { emulator: Emulator::default(), groups_left: Some(1) };
    let BatchResult { cases, fault, .. } = executor.run_batch(device, &batch, OPTIONS, &mut []).unwrap();
    let settled = cases.iter().take_while(|settled| settled.is_some()).count();
    assert!(settled == BUFFERS / 2 && cases[settled..].iter().all(Option::is_none));
    assert_eq!(fault.unwrap().kind, Kind::Crash);
}

#[test]
fn large_cases_are_left_to_run_alone() {
    let (mut executor, batch) = batch("relu", Scale::Huge, 20);
    let device = &mut Grouping { emulator: Emulator::default(), groups_left: Some(usize::MAX) };
    let cases = executor.run_batch(device, &batch, OPTIONS, &mut []).unwrap().cases;
    assert!(cases.len() == 20 && cases.iter().all(Option::is_none));
}
