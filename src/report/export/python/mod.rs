//! A Python target's case as a script that fails while the bug is there.

mod checks;
mod format;
mod helpers;
mod imports;

use std::path::Path;

use serde_json::Value;

use super::tensors;
use crate::device::emu;
use crate::device::torch::AUTOTUNED;
use crate::findings::RUNS;
use crate::findings::corpus::Saved;
use crate::model::error::{Error, Result};
use crate::model::op::{Named, Role, Sizes, TensorDecl};
use crate::model::tensor::Tensor;
use crate::model::verdict::Kind;
use crate::target::manifest::{Callable, PythonCode, Refusal};
use crate::target::{Target, project_root};
use helpers::Helpers;
use imports::Imports;

/// With this, each stream's tensors lie in a range of addresses that is as large as the GPU's memory.
const SEGMENTS: &str = r#"os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True""#;
const SANITIZED: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python";

fn quoted(text: &str) -> String {
    serde_json::json!(text).to_string()
}

fn literal(value: &Named) -> String {
    match value {
        Named::Whole(value) => value.to_string(),
        Named::Chosen(Value::Null) => "None".into(),
        Named::Chosen(Value::Bool(truth)) => if *truth { "True" } else { "False" }.into(),
        Named::Chosen(other) => other.to_string(),
    }
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn indented(opening: String, body: Vec<String>) -> Vec<String> {
    [opening].into_iter().chain(body.iter().map(|line| format!("    {line}"))).collect()
}

fn mentions(code: &str, name: &str) -> bool {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

/// The parameters of `def name(...)`, each with whether it has a default. A `*` stays as it is.
fn parameters(source: &str, name: &str) -> Option<Vec<(String, bool)>> {
    let (_, rest) = source.rsplit_once(&format!("def {name}("))?;
    let (mut depth, mut outer) = (0, String::new());
    for c in rest.lines().flat_map(|line| line.split('#').take(1)).flat_map(str::chars) {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        match depth {
            ..0 => break,
            0 => outer.push(c),
            _ => {}
        }
    }
    let parameter = |text: &str| (text.split([':', '=']).next().unwrap_or("").trim().to_owned(), text.contains('='));
    Some(outer.split(',').map(parameter).filter(|(name, _)| !name.is_empty() && name != "/").collect())
}

struct Script<'a> {
    target: &'a Target,
    callable: &'a Callable,
    saved: &'a Saved,
    sizes: Sizes,
    is_on_gpu: bool,
    /// The forward pass alone shows the defect.
    is_forward: bool,
}

pub fn script(target: &Target, saved: &Saved) -> Result<String> {
    let callable = target.manifest.callable.as_ref();
    let callable = callable.ok_or_else(|| Error::input("its target is a CUDA kernel, so export it with `--to cu`"))?;
    if target.learnt().is_some_and(|learnt| learnt.answer.script.is_none()) {
        return Err(Error::input("its function is too large, or cannot be imported, so there is no script for it"));
    }
    let sizes = target.manifest.admit(&saved.case).map_err(Refusal::into_error)?;
    // Without warpfuzz, what ran on the emulator needs a GPU.
    let is_on_gpu = saved.environment.driver.is_some() || saved.environment.device == emu::NAME;
    let named = saved.finding.buffer.as_ref().and_then(|name| target.schema().tensor_index(name));
    let is_forward =
        named.is_some_and(|index| index < callable.own && target.schema().tensors[index].role == Role::Output);
    Ok(Script { target, callable, saved, sizes, is_on_gpu, is_forward }.text())
}

impl Script<'_> {
    /// As Python code.
    fn device(&self) -> &'static str {
        if self.is_on_gpu { "\"cuda\"" } else { "\"cpu\"" }
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = (usize, &TensorDecl)> {
        let all = self.target.schema().tensors.iter().enumerate();
        let used = all.take(if self.is_forward { self.callable.own } else { usize::MAX });
        used.filter(move |(_, decl)| decl.role == role && !decl.left_out)
    }

    fn names(&self, role: Role, of_op: bool) -> Vec<String> {
        let chosen = self.with_role(role).filter(|(index, _)| (*index < self.callable.own) == of_op);
        chosen.map(|(_, decl)| decl.name.clone()).collect()
    }

    fn text(&self) -> String {
        let inputs = self.with_role(Role::Input).map(|(_, decl)| format!("{} = {}", decl.name, self.input(decl)));
        let main: Vec<String> = inputs.chain([String::new()]).chain(self.test()).collect();
        let mut function = self.function();
        let helpers = Helpers::new(self.device());
        // The function also holds the user's code, whose own names must stay theirs.
        let copies = if function.iter().any(|line| line.contains("copied(")) { "copied(" } else { "" };
        let called = helpers.called_by(main.join("\n") + copies);

        let schema = self.target.schema();
        let ours = helpers.names().chain("F device dtype got os reference result run spacer sys want".split(' '));
        let theirs = schema.tensors.iter().map(|decl| &decl.name).chain(&schema.scope.names).map(String::as_str);
        let imports = Imports::hoisted_from(&mut function, &Vec::from_iter(ours.chain(theirs)));
        let opening = [self.comments(), self.imports(imports, &function)].join(&String::new());
        let blocks = called.into_iter().chain(self.configuration()).chain([function, main.clone()]);
        // The user's own statements stay as they are.
        let setup = self.callable.setup.iter().map(|setup| format!("{}\n", setup.trim_end()));
        let rest = blocks.map(|block| format::formatted(&block));
        Vec::from_iter([format::formatted(&opening)].into_iter().chain(setup).chain(rest)).join("\n\n")
    }

    fn comments(&self) -> Vec<String> {
        let Saved { finding, environment, .. } = self.saved;
        let version = environment.torch.as_ref().map_or(String::new(), |version| format!("PyTorch {version}, "));
        let mut lines = vec![
            format!("{}: {}", self.target.name(), finding.message),
            format!("Found by warpfuzz ({version}{}).", environment.device),
        ];
        lines.extend(self.saved.program.iter().flat_map(|origin| origin.lines().into_iter().take(2)));
        // A wrong value may come from a stray read, which meets other bytes under PyTorch's own allocator.
        if matches!(finding.kind, Kind::OutOfBounds | Kind::Mismatch) && self.is_on_gpu {
            lines.extend(["If it passes, run it under:".into(), format!("  {SANITIZED}")]);
        }
        lines.iter().map(|text| format!("# {}", text.replace(char::is_control, " "))).collect()
    }

    /// The call, and what makes it fail.
    fn test(&self) -> Vec<String> {
        let arguments = joined(self.with_role(Role::Input).map(|(_, decl)| decl.name.clone()));
        let (mut lines, checks) = (self.preparation(&arguments), self.checks());
        lines.push(format!("{}run({arguments})", if checks.is_empty() { "" } else { "got = " }));
        let wait = vec!["torch.cuda.synchronize()".to_owned()];
        if self.saved.finding.kind == Kind::Launch && self.target.profile().has_own_kernels {
            let why = "# If nobody looks at a rejected launch, the next one gets its error.";
            lines.extend([why.into(), format!("torch.ones(1, device={})", self.device())]);
        }
        if self.is_huge_fault() || self.is_on_gpu && self.saved.finding.kind == Kind::Crash {
            // A kernel may fault, and the host then raise some other error before it notices.
            lines = [indented("try:".into(), lines), indented("finally:".into(), wait)].concat();
        } else if self.is_on_gpu {
            lines.extend(wait);
        }
        lines.extend(checks);
        match self.repeats() {
            Some(times) => {
                [vec!["# It may not fail every time.".into()], indented(format!("for _ in range({times}):"), lines)]
                    .concat()
            }
            None => lines,
        }
    }

    /// Leaves Triton's tuner only the configuration that the case ran in.
    fn configuration(&self) -> Option<Vec<String>> {
        let variant = self.saved.case.placement.variant;
        // A process that died has named none.
        let is_tuned = variant > 0 || self.saved.finding.notes.iter().any(|note| note.contains(AUTOTUNED));
        let text = format!(
            r#"# An autotuned Triton kernel gets only the configuration that failed.
if importlib.util.find_spec("triton"):
    from triton.runtime import Autotuner

    def only_one(*args, prune=Autotuner.prune_configs):
        configs = prune(*args)
        return [configs[{variant} % len(configs)]]

    Autotuner.prune_configs = only_one"#
        );
        is_tuned.then(|| text.lines().map(String::from).collect())
    }

    /// How often to run a case that is flaky, or may be: a race gives a wrong value, and a few runs may all show it.
    fn repeats(&self) -> Option<u32> {
        let [failures, runs] = self.saved.reproduced;
        let work = self.target.schema().work(&self.sizes).unwrap_or(u64::MAX);
        let is_untried = runs < RUNS && work <= 1 << 20 && self.is_on_gpu && self.saved.finding.kind == Kind::Mismatch;
        (failures < runs || is_untried).then_some(if work <= 1 << 26 { 5000 } else { 10 })
    }

    fn is_huge_fault(&self) -> bool {
        let Saved { finding, case, .. } = self.saved;
        let declared = self.target.schema().tensors.iter().map(|decl| self.sizes.bytes(decl));
        let is_huge = declared.chain(case.tensors.values().map(Tensor::bytes)).any(|bytes| bytes >= 1 << 31);
        finding.kind == Kind::OutOfBounds && self.is_on_gpu && is_huge
    }

    fn input(&self, decl: &TensorDecl) -> String {
        let tensor = &self.saved.case.tensors[&decl.name];
        let code = tensors::expression(tensor, self.device());
        let code = match self.poison_around(tensor.dtype) {
            Some(poison) => format!("fenced({code}, {poison})"),
            None if self.is_huge_fault() => format!("apart({code})"),
            None => code,
        };
        if self.callable.backward.contains(&decl.name) { code + ".requires_grad_()" } else { code }
    }

    fn imports(&self, Imports { mut standard, own }: Imports, function: &[String]) -> Vec<String> {
        let folder = |code: &PythonCode| match code {
            PythonCode::Function(function) => {
                let path = self.target.source_path(&function.file);
                Some(quoted(&Path::new(".").join(path).with_file_name("").display().to_string()))
            }
            PythonCode::Expression(_) => None,
        };
        let mut folders: Vec<String> =
            [&self.callable.code].into_iter().chain(&self.callable.cpu).filter_map(folder).collect();
        let learnt = self
            .target
            .learnt()
            .iter()
            .flat_map(|learnt| &learnt.answer.script)
            .flat_map(|script| &script.folders)
            .cloned()
            .collect::<Vec<_>>();
        let root = project_root();
        folders.extend(
            learnt.iter().map(|path| {
                quoted(&Path::new(".").join(path.strip_prefix(&root).unwrap_or(path)).display().to_string())
            }),
        );
        folders.dedup();
        standard.extend(self.is_huge_fault().then_some("os"));
        standard.extend(self.configuration().map(|_| "importlib.util"));
        standard.extend((!folders.is_empty()).then_some("sys"));
        let mut settings: Vec<String> = self.is_huge_fault().then(|| SEGMENTS.into()).into_iter().collect();
        settings.extend((!folders.is_empty()).then(|| format!("sys.path[:0] = [{}]", joined(folders))));
        let mut torch = vec!["import torch".to_owned()];
        torch.extend(function.iter().any(|line| mentions(line, "F")).then(|| "import torch.nn.functional as F".into()));
        let standard = standard.iter().map(|name| format!("import {name}")).collect();
        let mut groups = vec![standard, settings, torch, own.iter().map(|name| format!("import {name}")).collect()];
        groups.retain(|group| !group.is_empty());
        groups.join(&String::new())
    }

    /// All that a call may name beside the inputs, with its value in the whole case.
    fn offered(&self, sizes: &Sizes, firsts: &[u64]) -> Vec<(String, String)> {
        let schema = self.target.schema();
        let named = schema
            .named_slots()
            .zip(schema.named_sizes(sizes))
            .map(|((name, _), value)| (name.to_owned(), literal(&value)));
        let dims = schema.vars.iter().enumerate().filter(|(_, var)| var.is_dim);
        let firsts = dims.map(|(var, dim)| (format!("{}_first", dim.name), firsts.get(var).unwrap_or(&0).to_string()));
        named.chain(firsts).collect()
    }

    fn call(&self, code: &PythonCode) -> String {
        let function = match code {
            // A comment would swallow whatever followed it on one line.
            PythonCode::Expression(text) if text.get_ref().contains('#') => return format!("({text}\n)"),
            PythonCode::Expression(_) => return code.to_string(),
            PythonCode::Function(function) => function,
        };
        let (inputs, offered) = (self.names(Role::Input, true), self.offered(&self.sizes, &[]));
        let is_given = |name: &String| {
            inputs.contains(name) || offered.iter().any(|(own, _)| own == name) || name == "device" || name == "dtype"
        };
        let source = self.target.source_text(&function.file).unwrap_or_default();
        let declared = parameters(&source, &function.name);
        let (is_defined, declared) = (declared.is_some(), declared.unwrap_or_else(|| vec![("*inputs".into(), false)]));
        let mut spare = inputs.iter().filter(|input| declared.iter().all(|(name, _)| name != *input)).cloned();
        let (mut arguments, mut by_name) = (Vec::new(), false);
        for (name, has_default) in &declared {
            by_name |= *has_default || name.starts_with('*');
            match name.strip_prefix('*') {
                Some(rest) => {
                    arguments.extend(spare.by_ref().take_while(|_| !rest.is_empty() && !rest.starts_with('*')))
                }
                None if is_given(name) => arguments.push(if by_name { format!("{name}={name}") } else { name.clone() }),
                None => arguments.extend((!has_default).then(|| spare.next()).flatten()),
            }
        }
        let module = imports::module(&match function.is_module(&self.target.beside("")) {
            true => quoted(&function.file),
            false => quoted(&Path::new(&function.file).file_stem().unwrap_or_default().to_string_lossy()),
        });
        let found = function.name.split('.').fold(module, |owner, name| match imports::is_name(name) {
            true => format!("{owner}.{name}"),
            false => format!("getattr({owner}, {})", quoted(name)),
        });
        // A module instance has its tensors where its file put them.
        let placed = format!("(lambda f: f.to(device, dtype) if isinstance(f, torch.nn.Module) else f)({found})");
        format!("{}({})", if is_defined { found } else { placed }, joined(arguments))
    }

    /// Defines `run`, which returns the outputs and then the gradients.
    fn function(&self) -> Vec<String> {
        let call = self.call(&self.callable.code);
        let on_cpu = self.callable.cpu.as_ref().filter(|_| self.needs_reference()).map(|cpu| self.call(cpu));
        let on_cpu = on_cpu.filter(|on_cpu| *on_cpu != call || self.callable.context.is_some());
        let context = self.callable.context.as_ref().map(|context| self.call(&PythonCode::Expression(context.clone())));
        let used =
            [Some(call.as_str()), on_cpu.as_deref(), context.as_deref()].map(Option::unwrap_or_default).join(" ");
        let given = [("device", self.device()), ("dtype", &tensors::dtype(self.saved.case.dtype))];
        let sizes =
            self.offered(&self.sizes, &[]).into_iter().chain(given.map(|(name, value)| (name.into(), value.into())));
        let sizes = sizes.filter(|(name, _)| mentions(&used, name)).map(|(name, value)| format!("{name}={value}"));
        let inputs = self.with_role(Role::Input).map(|(_, decl)| decl.name.clone());
        let header =
            format!("def run({}):", joined(inputs.chain(sizes).chain(on_cpu.iter().map(|_| "reference=False".into()))));

        // A stray access may land in a copy, and then not fault.
        let is_fault = matches!(self.saved.finding.kind, Kind::OutOfBounds | Kind::Misaligned | Kind::Crash);
        let needs_copies = !is_fault || self.callable.cpu.is_some() || !self.callable.backward.is_empty();
        let is_mutated = |name: &String| {
            needs_copies
                && self.target.manifest.mutated.iter().any(|&index| self.target.schema().tensors[index].name == *name)
        };
        let copy = |name: &String| match &self.saved.case.tensors[name].layout {
            layout if layout.is_row_major() && layout.offset == 0 => format!("{name}.clone()"),
            _ => format!("copied({name})"),
        };
        let mutated: Vec<String> = self.names(Role::Input, true).into_iter().filter(is_mutated).collect();
        let outputs = self.names(Role::Output, true);
        // The call gets copies of what it overwrites. The inputs stay as they are, for the gradients and the reference.
        let assign = |call: &str| {
            let copies = joined(mutated.iter().map(copy));
            let call = if mutated.is_empty() {
                call.into()
            } else {
                format!("(lambda {}: {call})({copies})", mutated.join(", "))
            };
            format!("{} = {call}", outputs.join(", "))
        };
        let incoming = self.names(Role::Input, false);
        let differentiated = incoming.iter().filter_map(|name| name.strip_prefix("grad_")).map(String::from);
        let given = |name: &String| {
            let output = name.strip_prefix("grad_").unwrap_or(name);
            match self.with_role(Role::Output).any(|(_, decl)| decl.name == output && decl.any_shape) {
                true => {
                    format!("{name}.repeat({output}.numel() // len({name}) + 1)[: {output}.numel()].view_as({output})")
                }
                false if is_mutated(name) => copy(name),
                false => name.clone(),
            }
        };
        let [of, by, incoming] =
            [joined(differentiated), self.callable.backward.join(", "), joined(incoming.iter().map(given))];
        let gradients = format!("*torch.autograd.grad([{of}], [{by}], [{incoming}])");
        let results = outputs.iter().cloned().chain((!by.is_empty() && !self.is_forward).then_some(gradients));
        let result = format!("return [{}]", joined(results));
        let body = match (context, on_cpu) {
            // The backward pass is in the context too.
            (Some(context), on_cpu) => {
                let reference =
                    on_cpu.map(|call| indented("if reference:".into(), vec![assign(&call), result.clone()]));
                [reference.unwrap_or_default(), indented(format!("with {context}:"), vec![assign(&call), result])]
                    .concat()
            }
            (None, Some(on_cpu)) => {
                let branch = |opening: &str, call: &str| indented(opening.into(), vec![assign(call)]);
                [branch("if reference:", &on_cpu), branch("else:", &call), vec![result]].concat()
            }
            (None, None) => vec![assign(&call), result],
        };
        indented(header, body)
    }
}
