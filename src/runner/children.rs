//! The real [`Runner`]: one job's child processes, and which of them runs what.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::execute::{Batch, BatchResult, Executor, Options, Outcome};
use super::supervisor::Supervisor;
use super::worker::{Work, Worker};
use super::{DryRun, Forecast, Reply, Runner, Survey, python};
use crate::device::torch::Torch;
use crate::device::{Device, Guards, PerTarget, Run};
use crate::model::case::Case;
use crate::model::error::{Error, Result};
use crate::model::process::Process;
use crate::model::verdict::{Effort, Verdict};
use crate::reference::python::PythonError;
use crate::reference::{self, Prepared, load_function};
use crate::target::learnt::{self, Question};
use crate::target::manifest::{PythonCode, Runtime};
use crate::target::{Target, Tools};

pub struct Children {
    pub device: Worker,
    pub is_gpu: bool,
    pub emulator: Worker,
    pub torch: Torch,
    /// Beside a GPU, it runs Triton's kernels on the emulator.
    pub emulated_torch: Torch,
    /// They run the `cpu` functions of a batch.
    pub on_cpu: Vec<Torch>,
    pub new_on_cpu: Box<dyn Fn() -> Torch + Send>,
    /// The names of the targets that have launched a Triton kernel, in any job.
    pub with_triton: Arc<Mutex<HashSet<String>>>,
    /// For Python targets, and to survey launchers. A worker has its own.
    pub executors: PerTarget<Executor>,
    /// The NumPy interpreters that run kernels' `prepare` functions.
    pub preparers: PerTarget<Supervisor>,
    pub tools: Tools,
}

fn run_in(worker: &mut Worker, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
    let reply = worker.ask(target, &Work::Case(Box::new(case.clone())), options)?;
    Ok(reply.unwrap_or_else(|| Outcome::Verdict(Verdict::Skip("interrupted".into())).into()))
}

impl Children {
    /// The Python process is a device by itself, so its cases are planned and compared in this one.
    fn in_python<T>(
        &mut self,
        target: &Arc<Target>,
        options: Options,
        work: impl FnOnce(&mut Torch, &mut Executor) -> Result<T>,
    ) -> Result<Reply<T>> {
        let executor = self.executors.get_or_make(target, || Executor::new(target.clone(), &self.tools))?;
        let torch = &mut self.torch;
        (torch.max_memory, torch.timeout) = (options.max_memory, options.timeout);
        (torch.faulted, torch.cold, torch.compile_time) = (false, false, Duration::ZERO);
        let outcome = work(torch, executor);
        let (spent, cold, compile_time) = (torch.faulted, torch.cold, torch.compile_time);
        let kernels = self.take_launches(target).into_iter().map(|(kernel, _)| kernel).collect();
        Ok(Reply { outcome, reached: None, spent, cold, compile_time, kernels })
    }

    fn take_launches(&mut self, target: &Target) -> Vec<(String, [u32; 3])> {
        if std::mem::take(&mut self.torch.has_triton)
            && let Ok(mut names) = self.with_triton.lock()
        {
            names.insert(target.name().into());
        }
        std::mem::take(&mut self.torch.launches)
    }

    /// Does `work` on the prepared case, if there is one.
    fn with_prepared(
        &mut self,
        target: &Arc<Target>,
        case: &Case,
        work: impl FnOnce(&mut Self, &Case) -> Result<Reply>,
    ) -> Result<Reply> {
        match target.manifest.prepare.is_some().then(|| self.prepare(target, case)).transpose()? {
            Some(Err(why)) => Ok(Outcome::Verdict(Verdict::Skip(why)).into()),
            Some(Ok(prepared)) => work(self, &prepared),
            None => work(self, case),
        }
    }
}

impl Runner for Children {
    fn run(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
        self.with_prepared(target, case, |own, case| match target.profile().runtime {
            Runtime::Ptx => run_in(&mut own.device, target, case, options),
            Runtime::PyTorch => own.in_python(target, options, |torch, executor| {
                let mut outcome = executor.run(torch, case, options)?;
                if let Outcome::Verdict(Verdict::Fail(first)) = &mut outcome {
                    torch.annotate(target, first);
                    first.also.iter_mut().for_each(|other| torch.annotate(target, other));
                }
                Ok(outcome)
            }),
        })
    }

    fn run_batch(
        &mut self,
        target: &Arc<Target>,
        batch: Batch,
        options: Options,
    ) -> Result<Option<Reply<BatchResult>>> {
        match target.profile().runtime {
            Runtime::Ptx => self.device.ask(target, &Work::Batch(batch), options),
            Runtime::PyTorch => {
                let mut on_cpu = std::mem::take(&mut self.on_cpu);
                on_cpu.resize_with(on_cpu.len().max(batch.judges), &self.new_on_cpu);
                let reply = self.in_python(target, options, |torch, executor| {
                    executor.run_batch(torch, &batch, options, &mut on_cpu)
                });
                self.on_cpu = on_cpu;
                Ok(Some(Reply { spent: self.torch.is_spent(), ..reply? }))
            }
        }
    }

    fn emulate(&mut self, target: &Arc<Target>, case: &Case, options: Options) -> Result<Reply> {
        if target.profile().runtime == Runtime::Ptx {
            return self.with_prepared(target, case, |own, case| run_in(&mut own.emulator, target, case, options));
        }
        std::mem::swap(&mut self.torch, &mut self.emulated_torch);
        let reply = self.run(target, case, options);
        std::mem::swap(&mut self.torch, &mut self.emulated_torch);
        reply
    }

    fn survey(&mut self, target: &Arc<Target>, case: &Case, max_memory: u64) -> Result<Option<Survey>> {
        if target.profile().runtime == Runtime::Ptx {
            return self.executors.get_or_make(target, || Executor::new(target.clone(), &self.tools))?.survey(case);
        }
        let Ok(case) = &self.prepare(target, case)? else { return Ok(None) };
        let plan = target.admit_and_plan(case)?;
        (self.torch.max_memory, self.torch.allocations) = (max_memory, Some(Vec::new()));
        let run = self.torch.run(target, &plan, Guards::Unmapped, Effort::Quick);
        // The sizes at which grids are learnt would each cost a compilation.
        let (has_triton, mut grids) = (self.torch.has_triton, self.take_launches(target));
        if has_triton || grids.iter().any(|(kernel, _)| kernel.starts_with("triton_")) {
            grids.clear();
        }
        let survey = self.torch.allocations.take().map(|allocations| Survey { allocations, grids });
        Ok(if matches!(run?, Run::Complete) { survey } else { None })
    }

    fn dry_run(&mut self, target: &Arc<Target>, case: &Case, max_memory: u64) -> DryRun {
        (self.torch.max_memory, self.torch.timeout) = (max_memory, None);
        let plan = target.admit_and_plan(case);
        // An error that is not the dry run's own doing shows in a real run.
        let forecast = plan.and_then(|plan| self.torch.dry_run(target, &plan)).unwrap_or(Forecast::Unknown);
        let kernels = self.take_launches(target).into_iter().map(|(kernel, _)| kernel).collect();
        DryRun { forecast, kernels, spent: self.torch.is_spent() }
    }

    fn prepare(&mut self, target: &Arc<Target>, case: &Case) -> Result<Prepared> {
        match (target.manifest.prepare.as_ref().filter(|_| case.generated.is_empty()), target.profile().runtime) {
            (Some(_), Runtime::PyTorch) => self.torch.prepare(target, case),
            (Some(PythonCode::Function(function)), _) => {
                let process =
                    self.preparers.get_or_make(target, || Ok(python::numpy(&function.name, self.tools.clone())))?;
                if process.start()? {
                    let file = std::path::absolute(target.beside(&function.file)).map_err(Error::harness)?;
                    let blame = |error: PythonError| {
                        error.locate("`prepare` failed to load", &target.manifest.source, function.span.clone())
                    };
                    load_function(process, &file, &function.name).map_err(blame)?;
                }
                reference::prepare(process, 0, target, case)
            }
            _ => Ok(Ok(case.clone())),
        }
    }

    fn learn(&mut self, question: &Question) -> Result<learnt::Answer> {
        self.torch.learn(question)
    }

    fn is_worth_keeping(&self) -> bool {
        !self.torch.is_spent()
    }

    fn vacate(&mut self) {
        self.torch.release();
    }

    fn refresh(&mut self) {
        // The emulator keeps nothing from case to case.
        if self.is_gpu {
            self.device.refresh();
        }
        self.torch.refresh();
    }
}
