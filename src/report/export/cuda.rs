//! A case as one CUDA program: the harness, the kernel's source, and a `main` that runs the case.

use std::fmt::Display;
use std::sync::Arc;

use super::source;
use crate::device::cuda::{SWEEP_SOURCES, timeout};
use crate::device::emu::{self, Emulator};
use crate::findings::corpus::Saved;
use crate::model::error::{Error, Result};
use crate::model::formula::Value;
use crate::model::op::{ReferenceKind, Role, Sizes, TensorDecl};
use crate::model::tensor::{DType, Fill};
use crate::model::verdict::{Effort, Kind};
use crate::reference::{Finished, Readback};
use crate::runner::execute::{Executor, Options, Outcome};
use crate::target::launcher::wrapper::{self, Spelling};
use crate::target::manifest::{Arg, Refusal, Rule};
use crate::target::{self, Buffer, Call, CudaCode, Packed, Plan, Target, Tools};

const HEADERS: [&str; 14] = [
    "cuda.h",
    "dlfcn.h",
    "unistd.h",
    "algorithm",
    "cmath",
    "cstdint",
    "cstdio",
    "cstdlib",
    "cstring",
    "map",
    "numeric",
    "set",
    "string",
    "vector",
];
/// Every poison, with each end of the buffers at its guard.
const ROUNDS: u32 = 6;
/// The emulator may skip ahead to a fault that a GPU takes this many timeouts to reach.
const PATIENCE: u64 = 30;

/// Text that cannot leave a `//` comment.
pub fn comment(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c == '\\', " ").replace("??/", "?? /")
}

/// A string literal.
fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'\n' => "\\n".into(),
        b'\t' => "\\t".into(),
        b'"' | b'\\' | b'?' | ..0x20 | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(byte).to_string(),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{{}}}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn signed(value: i64) -> String {
    if value == i64::MIN { "INT64_MIN".into() } else { value.to_string() }
}

/// One of our files from its first line of code on. Its kernels need no C names here, where those
/// could clash with the user's.
fn embedded(source: &str) -> String {
    let code = source.split_inclusive('\n').skip_while(|line| line.starts_with(['/', '#', '\n']));
    code.collect::<String>().replace("extern \"C\" ", "")
}

struct Program<'a> {
    target: &'a Arc<Target>,
    cuda: &'a CudaCode,
    saved: &'a Saved,
    sizes: Sizes,
    plan: Plan,
    is_ptx: bool,
}

/// `heading` is what the program is about, for its opening comment.
pub fn program(target: &Arc<Target>, cuda: &CudaCode, saved: &Saved, heading: &str) -> Result<String> {
    let sizes = target.manifest.admit(&saved.case).map_err(Refusal::into_error)?;
    let code = source::flattened(target)?;
    let program =
        Program { target, cuda, saved, plan: target.plan(&saved.case, &sizes)?, sizes, is_ptx: code.is_none() };
    let ptx = || {
        let lines = cuda.ptx.text.split_inclusive('\n').map(|line| format!("\n    {}", quoted(line)));
        format!("const char* const warpfuzz_ptx ={};\n", lines.collect::<String>())
    };
    let flags =
        target.manifest.build.flags.iter().filter_map(|flag| Some(format!(" {}", shlex::try_quote(flag).ok()?)));
    let mut opening = format!(
        "{heading}\n\nBuild and run: nvcc -std=c++17 -arch=native{} repro.cu -o repro && ./repro\n\
         It exits with 1 while the bug is there, and with 0 once it is fixed.\n\
         The harness comes first, then the kernel, then the case.",
        comment(&flags.collect::<String>())
    );
    let tool = match saved.finding.kind {
        Kind::Race => Some("racecheck"),
        Kind::Barrier => Some("synccheck"),
        _ => None,
    };
    opening.extend(
        tool.map(|tool| {
            format!("\nA GPU may hide this kind of bug. If so, try: compute-sanitizer --tool {tool} ./repro")
        }),
    );
    Ok([
        opening.lines().map(|line| format!("// {}", comment(line)).trim_end().to_owned() + "\n").collect(),
        HEADERS.map(|header| format!("#include <{header}>\n")).concat(),
        "namespace warpfuzz {\n".into(),
        SWEEP_SOURCES.map(embedded).join("\n"),
        include_str!("harness.cu").to_owned() + target.host.as_ref().map_or("", |_| include_str!("launcher.cu")),
        "}  // namespace warpfuzz\n\n// ======== The kernel\n\n#define main the_source_s_own_main".into(),
        code.unwrap_or_else(ptx),
        "#undef main\n\n// ======== The case\n".into(),
        program.launcher_call() + &program.main()?,
    ]
    .join("\n"))
}

impl Program<'_> {
    fn main(&self) -> Result<String> {
        let mut lines = vec!["// role, type, shape, strides, misalignment and alignment in bytes, values".into()];
        lines.extend((0..self.plan.buffers.len()).map(|index| self.tensor(index)));
        let [failures, runs] = self.saved.reproduced;
        let rounds = ROUNDS * if failures < runs { 10 } else { 1 };
        lines.push(format!("for (int round = 0; round < {rounds}; ++round) {{"));
        let body = ["prepare(round);".into()].into_iter().chain(self.launches()?).chain(self.checks()?);
        lines.extend(body.map(|line| format!("    {}", line.replace('\n', "\n        "))));
        lines.extend(["}".into(), "stop(0, \"%s\", \"the bug did not show\");".into()]);
        let body: String = lines.iter().map(|line| format!("    {line}\n")).collect();
        Ok(format!(
            "namespace warpfuzz {{\nvoid run() {{\n{body}}}\n}}  // namespace warpfuzz\n\nint main() {{ warpfuzz::run(); }}\n"
        ))
    }

    /// Device arrays share one name, so they are told apart by number.
    fn name(&self, index: usize) -> String {
        let (name, is_array) = (&self.plan.buffers[index].name, index >= self.target.schema().tensors.len());
        quoted(&if is_array { format!("{name} {index}") } else { name.clone() })
    }

    fn tensor(&self, index: usize) -> String {
        let buffer @ Buffer { tensor, .. } = &self.plan.buffers[index];
        let (dtype, (past, align)) = (tensor.dtype, self.plan.misalignment(buffer));
        let fill = match &tensor.fill {
            None => "no_fill()".into(),
            Some(Fill::Uniform { seed, low, high }) => {
                format!("uniform({seed}ull, {}, {})", signed(*low), signed(*high))
            }
            Some(Fill::Real { seed, center, exponent }) => format!("real({seed}ull, {center}, {exponent})"),
            Some(Fill::Ramp { low, high, run }) => format!("ramp({}, {}, {run})", signed(*low), signed(*high)),
            Some(Fill::Rows { origin, extent, pitch, step }) => {
                format!("distinct_rows({}, {}, {}, {step})", list(origin), list(extent), list(pitch))
            }
            Some(literal) => {
                let bits = (0..literal.literal_len().unwrap_or(1) as u64).map(|at| literal.bits(dtype, at));
                let shown = (bits.clone().count() <= 16)
                    .then(|| format!(" /* {} */", list(bits.clone().map(|bits| dtype.show(bits)))));
                format!("repeated_bits({}){}", list(bits.map(|bits| format!("{bits:#x}"))), shown.unwrap_or_default())
            }
        };
        let fill = tensor.period().map_or(fill.clone(), |period| format!("with_period({fill}, {period})"));
        let patch = |patch: &crate::model::tensor::Patch| format!("{}, {:#x}", patch.at, dtype.encode_int(patch.value));
        let patches = (!tensor.patches.is_empty())
            .then(|| format!(", /* but at these offsets: */ {}", list(tensor.patches.iter().map(patch))));
        let role = if buffer.is_writable() { "WRITABLE" } else { "INPUT" };
        let (name, shape, strides) = (self.name(index), list(&tensor.layout.shape), list(&tensor.layout.strides));
        format!(
            "tensors[{name}] = {{{role}, {dtype}_t, {shape}, {strides}, {past}, {align}, {fill}{}}};",
            patches.unwrap_or_default()
        )
    }

    /// A function that makes the manifest's `call`, if it has one. It is outside our namespace, to keep the user's names.
    fn launcher_call(&self) -> String {
        let manifest = &self.target.manifest;
        let Some(launcher) = &manifest.launcher else { return String::new() };
        let size = |slot: usize, _| match wrapper::value_of(manifest.schema(), slot, self.plan.sizes.0[slot]) {
            Value::Int(value) => format!("({value}ll)"),
            Value::Float(value) => format!("({value:e})"),
        };
        let tensor = |index| format!("::warpfuzz::tensors[{}].address()", self.name(index));
        let spelling = Spelling { size: &size, tensor: &tensor, stream: "0" };
        let (locals, call) = wrapper::statements(manifest, launcher, false, self.saved.case.dtype, &spelling);
        format!("{}void warpfuzz_call() {{\n{locals}    {call};\n}}\n\n", wrapper::includes(manifest))
    }

    fn launches(&self) -> Result<Vec<String>> {
        if let Some(launcher) = &self.target.manifest.launcher {
            return Ok(vec!["warpfuzz_call(), check_launches();".into(); launcher.repeat as usize]);
        }
        let mut launches = Vec::new();
        for call @ Call { grid, block, shared, shared_opt_in, .. } in &self.plan.calls {
            let function = &self.cuda.module.functions[call.entry];
            let name = function.demangled().replace("(anonymous namespace)::", "");
            let kernel = if self.is_ptx {
                format!("from_ptx(warpfuzz_ptx, {})", quoted(&function.name))
            } else if name.chars().all(|c| c.is_alphanumeric() || "_$:<>, *&()-".contains(c)) {
                format!("compiled((const void*)::{name})")
            } else {
                return Err(Error::input(format!("the kernel {name:?} cannot be named in C++; export from its PTX")));
            };
            let written = self.target.manifest.launches[call.launch].args.iter().zip(&call.args);
            let args =
                written.map(|(arg, packed)| self.argument(arg, packed, 0)).collect::<Vec<_>>().join(",\n        ");
            let geometry = format!("{}, {}, {shared}, {shared_opt_in}", list(grid), list(block));
            let cooperative = if call.cooperative { ", true" } else { "" };
            launches.push(format!("launch({kernel}, {geometry},\n       {{{args}}}{cooperative});"));
        }
        Ok(launches)
    }

    /// The part of an argument that starts `at` bytes into it.
    fn argument(&self, arg: &Arg, packed: &Packed, at: usize) -> String {
        let of_case = self.saved.case.dtype;
        let (size, _) = arg.footprint(of_case);
        if let Arg::Struct(fields) = arg {
            let mut end = at;
            let field = |field: &Arg| {
                let (size, align) = field.footprint(of_case);
                let start = end.next_multiple_of(align as usize);
                end = start + size as usize;
                self.argument(field, packed, start)
            };
            return format!("fields({})", list(fields.iter().map(field)));
        } else if let Some((_, buffer)) = packed.pointers.iter().find(|(start, _)| *start == at) {
            return format!("tensors[{}]", self.name(*buffer));
        }
        let dtype = match arg {
            Arg::Scalar(dtype, _) => *dtype,
            Arg::Element(_) => of_case,
            _ => DType::U64,
        };
        let (bits, width) = (dtype.load(&packed.bytes[at..], 0), 8 * size);
        match dtype {
            _ if dtype.is_float() => format!("uint{width}_t({bits:#x}) /* {} */", dtype.show(bits)),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                format!("int{width}_t({})", signed(dtype.decode_int(bits)))
            }
            _ => format!("uint{width}_t({bits}u)"),
        }
    }

    fn checks(&self) -> Result<Vec<String>> {
        let (manifest, failure) = (&self.target.manifest, &self.saved.finding);
        let flaw = self.target.manifest.flaw(&self.saved.case, &self.sizes);
        let is_a_hang = failure.kind == Kind::Hang;
        let seconds = (timeout(&self.plan).as_secs() + 1) * if is_a_hang { 1 } else { PATIENCE };
        let mut lines = vec![format!("finish({seconds}, {is_a_hang}, {});", flaw.is_some())];
        lines.extend(manifest.launcher.iter().map(|_| "check_allocations();".into()));
        let raised = manifest.error_flag.map(|flag| format!("is_raised({})", self.name(flag)));
        if let Some(flaw) = flaw {
            let unless = raised.map_or(String::new(), |raised| format!("if (!{raised}) "));
            lines.push(format!("{unless}stop(1, \"an invalid input was accepted: %s\", {});", quoted(&flaw)));
            return Ok(lines);
        }
        lines.extend(raised.map(|raised| format!("if ({raised}) stop(1, \"%s\", \"a valid input was rejected\");")));

        let wrong = failure.elements.iter().filter(|wrong| self.saved.case.tensors.contains_key(&wrong.output));
        let expected: Vec<String> = wrong
            .map(|wrong| {
                format!(
                    "expect({}, {}, {}, {:e});",
                    quoted(&wrong.output),
                    wrong.flat,
                    quoted(&wrong.expected),
                    wrong.tolerance
                )
            })
            .collect();
        if !expected.is_empty() {
            lines.extend(expected);
        } else if failure.kind == Kind::Mismatch && matches!(manifest.op.reference, Some(ReferenceKind::Validator(_))) {
            lines.extend(self.one_right_answer()?);
        } else {
            let outputs = self.target.schema().tensors.iter().enumerate().filter(|(index, decl)| {
                decl.role == Role::Output && decl.rows_used.is_none() && manifest.rules[*index] != Rule::Ignore
            });
            // The first check that fails ends the program.
            let mut outputs = Vec::from_iter(outputs);
            outputs.sort_by_key(|(_, decl)| failure.buffer.as_ref() != Some(&decl.name));
            let slack = |index: usize| self.plan.buffers[index].tensor.dtype.roundoff().sqrt();
            lines.extend(
                outputs.into_iter().map(|(index, _)| {
                    format!("expect_same_in_every_round({}, {:.1e});", self.name(index), slack(index))
                }),
            );
        }
        Ok(lines)
    }

    /// A validator names no right value, so the op's own kernel supplies them, on the emulator.
    fn one_right_answer(&self) -> Result<Vec<String>> {
        let case = &self.saved.case;
        let correct = Arc::new(target::find_one(&case.op, &Tools::default())?);
        let options = Options { effort: Effort::Thorough, outputs: true, ..Options::quick(emu::MEMORY) };
        let outcome =
            Executor::new(correct.clone(), &Tools::default())?.run(&mut Emulator::default(), case, options)?;
        let Outcome::Outputs(_, mut outputs) = outcome else {
            return Err(Error::harness("the case is too large to write its answer out; shrink it"));
        };
        let run = Finished::new(&self.target.manifest, case, &self.plan, options.effort);
        let outputs: &mut dyn Readback = &mut outputs;
        let line = |(index, decl, _): (usize, &TensorDecl, _)| {
            let len = run.used(outputs, index)?.unwrap_or(0);
            let values = outputs.read(&self.plan, index, len)?.ints().unwrap_or_default();
            Ok(format!("expect_in_any_order({}, {});", quoted(&decl.name), list(values.into_iter().map(signed))))
        };
        run.outputs().map(line).collect()
    }
}
