//! The C++ that includes the user's file, and makes the manifest's calls in each of its types.

use std::fmt::Write;
use std::path::Path;

use super::{Launcher, names};
use crate::model::formula::Value;
use crate::model::op::Schema;
use crate::model::tensor::DType;
use crate::target::manifest::Manifest;

/// How the compiler's name for a key's C++ starts, where it would name a file.
pub const IN_MANIFEST: &str = "the manifest's ";

/// Whether a slot's name stands for a float, which then travels as its bits.
pub(super) fn is_real(schema: &Schema, slot: usize) -> bool {
    let lists = schema.scope.lists.iter().filter(|(own, _)| *own == slot);
    lists.flat_map(|(_, list)| list).any(|value| matches!(value, Value::Float(_)))
}

/// What a slot's name stands for, where the slot holds `value`.
pub fn value_of(schema: &Schema, slot: usize, value: i128) -> Value {
    let list = schema.scope.lists.iter().find(|(own, _)| *own == slot);
    list.and_then(|(_, list)| list.get(value as usize).copied()).unwrap_or(Value::Int(value))
}

/// Whether the name at this place is all of an argument of the outermost call, or of a cast such as `i32(rows)`.
fn is_whole_argument(text: &str, place: &std::ops::Range<usize>) -> bool {
    let (before, after) = (text[..place.start].trim_end(), text[place.end..].trim_start());
    let depth = before.matches('(').count() as isize - before.matches(')').count() as isize;
    let callee = before.strip_suffix('(').and_then(|rest| rest.rsplit(|c: char| !c.is_ascii_alphanumeric()).next());
    let is_cast = callee.is_some_and(|name| name.parse::<DType>().is_ok());
    before.ends_with(['(', ',']) && after.starts_with([')', ',']) && (depth == 1 || is_cast)
}

/// How C++ gets at a case.
pub struct Spelling<'a> {
    /// A slot's value. The flag says that its parameter's type states a limit.
    pub size: &'a dyn Fn(usize, bool) -> String,
    /// A tensor's address.
    pub tensor: &'a dyn Fn(usize) -> String,
    pub stream: &'a str,
}

/// The local variables that the launcher's call or the CPU's needs, and that call, with no `;` at its end.
pub fn statements(
    manifest: &Manifest,
    launcher: &Launcher,
    is_cpu: bool,
    dtype: DType,
    spelling: &Spelling,
) -> (String, String) {
    let (schema, text) =
        (manifest.schema(), launcher.cpu.as_ref().filter(|_| is_cpu).unwrap_or(&launcher.call).get_ref());
    let text = text.replace("{ctype}", manifest.c_type(dtype)).replace("{dtype}", dtype.name());
    let (mut locals, mut call, mut done) = (indexmap::IndexMap::new(), String::new(), 0);
    for (place, name) in names(&text, schema) {
        let is_called = text[place.end..].trim_start().starts_with('(');
        if let Some(slot) = schema.scope.names.get_index_of(name).filter(|_| !is_called) {
            let states_limit = !is_cpu
                && schema.vars.get(slot).is_some_and(|var| var.choices.is_empty())
                && is_whole_argument(&text, &place);
            call.extend([&text[done..place.start], &(spelling.size)(slot, states_limit)]);
            done = place.end;
        } else if let Some(index) = schema.tensor_index(name).filter(|_| !is_called) {
            let own = schema.tensors[index].dtype(dtype);
            let element = manifest.c_type(if is_cpu { launcher.cpu_type(own) } else { own });
            locals.insert(name, format!("({element}*){}", (spelling.tensor)(index)));
        } else if let Some(cast) = if name == "dtype" { Some(dtype) } else { name.parse().ok() }
            .filter(|cast: &DType| is_called && [cast.name(), "dtype"].contains(&name) && name != "bool")
        {
            let through = if cast.is_float() { "(double)" } else { "" };
            locals.insert(
                name,
                format!("[](auto value) {{ return static_cast<{}>({through}value); }}", manifest.c_type(cast)),
            );
        } else if name == "stream" {
            locals.insert(name, format!("(cudaStream_t){}", spelling.stream));
        } else if name == "null" {
            locals.insert(name, "nullptr".into());
        }
    }
    call.push_str(&text[done..]);
    let locals: String = locals.iter().map(|(name, value)| format!("    auto {name} = {value};\n")).collect();
    (locals, call.trim().trim_end_matches(';').into())
}

/// The headers of the 16-bit types that the target's tensors may have.
pub fn includes(manifest: &Manifest) -> String {
    let tensors = || {
        manifest.promise.dtypes.iter().copied().chain(manifest.schema().tensors.iter().filter_map(|decl| decl.dtype))
    };
    let headers = [(DType::F16, "cuda_fp16.h"), (DType::Bf16, "cuda_bf16.h")].into_iter();
    headers
        .filter(|(dtype, _)| tensors().any(|own| own == *dtype))
        .map(|(_, header)| format!("#include <{header}>\n"))
        .collect()
}

fn entry(manifest: &Manifest, launcher: &Launcher, key: &str, dtype: DType) -> String {
    let size = |slot, states_limit| match is_real(manifest.schema(), slot) {
        true => format!("::warpfuzz::real(warpfuzz_sizes[{slot}])"),
        false if states_limit => format!("::warpfuzz::Dim<{slot}>{{warpfuzz_sizes[{slot}]}}"),
        false => format!("(warpfuzz_sizes[{slot}])"),
    };
    let spelling = Spelling { size: &size, tensor: &|index| format!("warpfuzz_tensors[{index}]"), stream: "0x100" };
    let (locals, call) = statements(manifest, launcher, key == "cpu", dtype, &spelling);
    let body = if call.contains(';') {
        format!("{call};\nreturn 0;")
    } else {
        format!("return (({call}\n), ::warpfuzz::Status{{}}).value;")
    };
    format!(
        "static int warpfuzz_{key}_{dtype}(const long long* warpfuzz_sizes, void* const* warpfuzz_tensors) {{\n{locals}\
         #line 1 \"{IN_MANIFEST}`{key}`\"\n{body}\n}}\n"
    )
}

/// `file` holds no character that is special between quotes.
pub(super) fn text(manifest: &Manifest, launcher: &Launcher, file: &Path) -> String {
    let mut text = format!(
        "#include \"prelude.h\"\n#define main warpfuzz_main_of_the_file\n#include \"{}\"\n#undef main\n",
        file.display()
    );
    text += &includes(manifest);
    let mut table = String::new();
    for &dtype in &manifest.promise.dtypes {
        text += &entry(manifest, launcher, "call", dtype);
        text.extend(launcher.cpu.iter().map(|_| entry(manifest, launcher, "cpu", dtype)));
        let cpu = launcher.cpu.as_ref().map_or("nullptr".into(), |_| format!("warpfuzz_cpu_{dtype}"));
        write!(table, "{{warpfuzz_call_{dtype}, {cpu}}}, ").ok();
    }
    text + &format!("const ::warpfuzz::Entry warpfuzz::entries[][2] = {{{table}}};\n")
}
