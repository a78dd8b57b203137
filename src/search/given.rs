//! A case that the user spells out, with `--set` and `--tensor`.

use super::generate::{add_tiles, plain_fill};
use super::space::{Quantity, Space, Subject, Walk};
use crate::model::case::{Case, Placement};
use crate::model::dump::{self, Dump};
use crate::model::error::{Error, Result, grouped, unknown};
use crate::model::formula::{Formula, Scope};
use crate::model::op::{Invalid, Named, Role, Sizes, TensorDecl, Var};
use crate::model::tensor::{DType, Fill, Layout, Patch, Tensor, mix};
use crate::target::manifest::Refusal;

/// A case whose values are left open gets tiles if a tensor has this many elements.
const TILED_FROM: u64 = 1 << 23;

/// What the `--set` and `--tensor` options say.
#[derive(Default)]
struct Given<'a> {
    vars: Vec<(usize, i64)>,
    /// A tensor's name, what follows it, and the value.
    tensors: Vec<(&'a TensorDecl, &'a str, toml::Value)>,
    files: Vec<TensorFile<'a>>,
}

struct TensorFile<'a> {
    decl: &'a TensorDecl,
    /// The option as the user wrote it.
    option: String,
    dump: Dump,
}

impl<'a> TensorFile<'a> {
    fn open(space: &'a Space, name: &str, spec: &str) -> Result<Self> {
        let option = format!("--tensor {name}={spec}");
        let inputs = || space.schema().operands().filter(|decl| decl.role == Role::Input);
        let decl = inputs().find(|decl| decl.name == name);
        let decl = decl.ok_or_else(|| unknown("input", name, inputs().map(|decl| &decl.name)));
        match decl.and_then(|decl| Ok((decl, Dump::open(spec, name)?))) {
            Ok((decl, dump)) => Ok(Self { decl, option, dump }),
            Err(why) => Err(Error::input(why).about(option)),
        }
    }

    fn error(&self, why: impl std::fmt::Display) -> Error {
        Error::input(why).about(&self.option)
    }

    fn check_fit(&self, space: &Space, sizes: &Sizes, dtype: DType) -> Result<()> {
        let (name, dump, promised) = (&self.decl.name, &self.dump, &space.manifest.promise.dtypes);
        let (wanted, shape) = (self.decl.dtype(dtype), sizes.shape(self.decl));
        let why = if dump.shape != shape {
            let axes = self.decl.shape.iter().map(Formula::to_string).collect::<Vec<_>>().join(", ");
            let here =
                if dump.shape.len() == shape.len() { format!(", which here is {shape:?}") } else { String::new() };
            format!("it has the shape {:?}, and `{name}` is [{axes}]{here}", dump.shape)
        } else if dump.dtype != wanted {
            format!("it holds {}, and `{name}` is {wanted}", dump.dtype)
        } else if self.decl.dtype.is_none() && !promised.contains(&dtype) {
            let names: Vec<&str> = promised.iter().map(|dtype| dtype.name()).collect();
            format!("it holds {dtype}, and the manifest's `dtypes` are {}", names.join(", "))
        } else {
            return Ok(());
        };
        Err(self.error(why))
    }
}

/// The plainest case with these values of the variables.
pub fn case_at(space: &Space, vars: &[i64], dtype: DType, seed: u64) -> Result<Case> {
    let set = |(var, &value): (&Var, &i64)| (var.name.clone(), var.named(value.into()).to_string());
    let sets = space.schema().vars.iter().zip(vars).map(set).chain([("dtype".into(), dtype.to_string())]);
    build_case(space, &Vec::from_iter(sets), &[], seed)
}

/// Builds a case from `NAME=VALUE` and `NAME=FILE` pairs. What they leave open is small,
/// contiguous and random.
pub fn build_case(space: &Space, sets: &[(String, String)], files: &[(String, String)], seed: u64) -> Result<Case> {
    let schema = space.schema();
    let mut given = Given::default();
    files.iter().try_for_each(|(name, spec)| given.add_file(TensorFile::open(space, name, spec)?))?;
    let dtype = sets.iter().rfind(|(name, _)| name == "dtype").map(|(_, value)| value.parse::<DType>());
    let of_files = given.files.iter().find(|file| file.decl.dtype.is_none()).map(|file| file.dump.dtype);
    let dtype = dtype.transpose().map_err(Error::input)?.or(of_files).unwrap_or(space.manifest.promise.dtypes[0]);
    for (name, value) in sets.iter().filter(|(name, _)| name != "dtype") {
        given
            .read(space, name, value)
            .map_err(|error| Error::input(format!("--set {name}={value:.60}: {}", error.message())))?;
    }
    let vars = given.solve(space, dtype);
    if let Ok(sizes) = schema.measure(&vars, dtype, &[]) {
        given.files.iter().try_for_each(|file| file.check_fit(space, &sizes, dtype))?;
    }
    let options: Vec<&str> = given.files.iter().map(|file| file.option.as_str()).collect();
    let refusal =
        |why: String| if files.is_empty() { Error::input(why) } else { Error::input(why).about(options.join(" ")) };

    let sizes = space.manifest.sizes(&vars, dtype, &[]).map_err(|invalid| match invalid {
        Invalid::Broken(error) => error,
        _ => refusal(format!(
            "with {}, {}",
            space.manifest.assemble(&vars, dtype, Vec::new(), Placement::default()),
            schema.describe(&invalid)
        )),
    })?;
    let mut tensors = Vec::new();
    for (index, decl) in schema.operands().enumerate() {
        let layout = Layout::contiguous(&sizes.shape(decl))
            .ok_or_else(|| Error::input(format!("`{}` is too large", decl.name)))?;
        let domains = space.manifest.domains(decl, &sizes, dtype)?;
        let fill = (decl.role == Role::Input)
            .then(|| plain_fill(decl, decl.dtype(dtype), &layout, &domains, mix(seed, index as u64)));
        let mut tensor = Tensor::new(decl.dtype(dtype), layout, fill);
        let edit = |tensor: &mut Tensor, of_layout: bool| {
            let own = given
                .tensors
                .iter()
                .filter(|(own, part, _)| own.name == decl.name && part.starts_with('.') == of_layout);
            own.into_iter().try_for_each(|(_, part, value)| {
                apply(tensor, part, value).map_err(|why| Error::input(format!("--set {}{part}: {why}", decl.name)))
            })
        };
        edit(&mut tensor, true)?;
        if let Some(file) = given.files.iter().find(|file| file.decl.name == decl.name) {
            tensor = file.dump.read(tensor.layout).map_err(|why| file.error(why))?;
        }
        edit(&mut tensor, false)?;
        tensors.push(tensor);
    }
    let mut case = space.manifest.assemble(&vars, dtype, tensors, Placement::default());
    let is_huge = case.tensors.values().any(|tensor| tensor.layout.numel() >= TILED_FROM);
    if is_huge && given.files.is_empty() && given.tensors.iter().all(|(_, part, _)| part.starts_with('.')) {
        add_tiles(space, &mut case);
    }
    match space.manifest.admit(&case) {
        Ok(_) => Ok(case),
        Err(Refusal::Broken(error)) => Err(error),
        Err(refused) => Err(refusal(refused.into_error().message().into())),
    }
}

impl<'a> Given<'a> {
    fn add_file(&mut self, file: TensorFile<'a>) -> Result<()> {
        if self.files.iter().any(|other| other.decl.name == file.decl.name) {
            return Err(file.error("this input has a file already"));
        } else if self.files.iter().chain([&file]).map(|file| file.dump.numel()).sum::<u64>() > dump::MAX_ELEMENTS {
            return Err(file.error(format!("the files together have over {} elements", grouped(dump::MAX_ELEMENTS))));
        }
        self.files.push(file);
        Ok(())
    }

    /// The variables: those that are set, those that the shapes of given values imply, and small ones.
    fn solve(&self, space: &Space, dtype: DType) -> Vec<i64> {
        let (schema, mut vars, mut fixed) = (space.schema(), space.base(dtype).to_vec(), 0u64);
        for &(var, value) in &self.vars {
            (vars[var], fixed) = (value, fixed | 1 << var);
        }
        let listed = self.tensors.iter().filter(|(_, part, _)| part.is_empty());
        let shapes = listed.map(|(decl, _, value)| (*decl, shape_of(value)));
        let shapes = shapes.chain(self.files.iter().map(|file| (file.decl, file.dump.shape.clone())));
        let extents: Vec<(&Formula, u64)> = shapes.flat_map(|(decl, shape)| decl.shape.iter().zip(shape)).collect();
        // An extent with one open variable settles it, which may leave another with only one.
        let open = |extent: &Formula, fixed: u64| schema.depends_on(extent) & !fixed;
        while let Some(&(extent, n)) = (extents.iter().filter(|(extent, _)| open(extent, fixed).is_power_of_two()))
            .min_by_key(|(extent, _)| extent.bare_slot().is_none())
        {
            let var = open(extent, fixed).ilog2() as usize;
            let quantity = Quantity {
                formula: extent.clone(),
                subject: Subject::Derived,
                tensor: None,
                vars: 1 << var,
                is_short_axis: false,
            };
            let solved = || Walk::from(space, dtype, vars.clone()).solve(&quantity, var, n.into());
            vars[var] = if extent.bare_slot() == Some(var) { n as i64 } else { solved().unwrap_or(vars[var]) };
            fixed |= 1 << var;
        }
        vars
    }

    fn read(&mut self, space: &'a Space, name: &'a str, value: &str) -> Result<()> {
        let schema = space.schema();
        let (stem, part) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
        if let Some(decl) = schema.operands().find(|decl| decl.name == stem) {
            let value: toml::Value =
                value.parse().map_err(|_| Error::input("expected a number, or a list such as [[1, 2], [3, 4]]"))?;
            if part == ".shape" {
                let extents = decl.shape.iter().zip(naturals(&value, decl.shape.len()).map_err(Error::input)?);
                self.vars.extend(extents.filter_map(|(extent, n)| {
                    Some((extent.bare_slot().filter(|&slot| slot < schema.vars.len())?, n as i64))
                }));
            }
            self.tensors.push((decl, part, value));
            return Ok(());
        }
        // `stride=2` sets `stride_d`, `stride_h` and `stride_w`.
        let exact = schema.vars.iter().any(|var| var.name == name);
        let is_meant = |var: &str| {
            if exact {
                var == name
            } else {
                var.rsplit_once('_').is_some_and(|(group, axis)| group == name && axis.len() == 1)
            }
        };
        let meant: Vec<usize> = (0..schema.vars.len()).filter(|&var| is_meant(&schema.vars[var].name)).collect();
        if meant.is_empty() {
            let names = schema.vars.iter().map(|var| &var.name).chain(schema.operands().map(|decl| &decl.name));
            return Err(Error::input(unknown("name", name, names)));
        }
        if let [only] = meant[..]
            && !schema.vars[only].choices.is_empty()
        {
            let choices = &schema.vars[only].choices;
            let spelt: Vec<String> = choices.iter().map(|choice| Named::Chosen(choice).to_string()).collect();
            let as_number =
                || choices.iter().position(|choice| choice.is_number() && choice.as_f64() == value.parse().ok());
            let at = spelt.iter().position(|own| own == value).or_else(as_number);
            self.vars
                .push((only, at.ok_or_else(|| Error::input(format!("expected one of {}", spelt.join(", "))))? as i64));
            return Ok(());
        }
        let value = Formula::standalone(value, &Scope::default())?.int(&[])?;
        let value = i64::try_from(value).map_err(|_| Error::input("the number is too large"))?;
        self.vars.extend(meant.into_iter().map(|var| (var, value)));
        Ok(())
    }
}

fn shape_of(value: &toml::Value) -> Vec<u64> {
    let levels = std::iter::successors(value.as_array(), |items| items.first()?.as_array());
    levels.map(|items| items.len() as u64).collect()
}

fn naturals(value: &toml::Value, count: usize) -> std::result::Result<Vec<u64>, String> {
    let natural = |item: &toml::Value| u64::try_from(item.as_integer()?).ok();
    let list: Option<Vec<u64>> = value.as_array().and_then(|items| items.iter().map(natural).collect());
    list.filter(|list| list.len() == count).ok_or(format!("expected a list of {count} whole numbers, none negative"))
}

fn flatten(value: &toml::Value, shape: &[u64], dtype: DType, bits: &mut Vec<u64>) -> std::result::Result<(), String> {
    match (value, shape) {
        (toml::Value::Array(items), [n, inner @ ..]) if items.len() as u64 == *n => {
            return items.iter().try_for_each(|item| flatten(item, inner, dtype, bits));
        }
        (toml::Value::Integer(n), []) if dtype.is_float() || dtype.integers().contains(n) => {
            bits.push(dtype.encode_int(*n))
        }
        (toml::Value::Float(x), []) if dtype.is_float() => bits.push(dtype.encode(*x)),
        (toml::Value::Boolean(truth), []) => bits.push(dtype.encode_int((*truth).into())),
        (_, []) => return Err(format!("{value} is not a value of type {dtype}")),
        (_, [n, ..]) => return Err(format!("the dims call for a list of {n} where {:.60} stands", value.to_string())),
    }
    Ok(())
}

/// `part` is what follows the tensor's name: nothing, an index, `.shape`, `.stride` or `.offset`.
fn apply(tensor: &mut Tensor, part: &str, value: &toml::Value) -> std::result::Result<(), String> {
    let (shape, dtype) = (tensor.layout.shape.clone(), tensor.dtype);
    match part {
        ".shape" if naturals(value, shape.len())? == shape => {}
        ".shape" => return Err(format!("the dims give it the shape {shape:?}")),
        ".offset" => {
            tensor.layout.offset =
                value.as_integer().and_then(|n| n.try_into().ok()).ok_or("expected a whole number, not negative")?
        }
        ".stride" => {
            let strided = Tensor {
                layout: Layout { strides: naturals(value, shape.len())?, ..tensor.layout.clone() },
                ..tensor.clone()
            };
            strided.validate()?;
            *tensor = strided;
        }
        _ if tensor.fill.is_none() => return Err("an output has no values to set".into()),
        "" => {
            let mut bits = Vec::new();
            flatten(value, if value.is_array() { &shape } else { &[] }, dtype, &mut bits)?;
            let dense = Layout::contiguous(&shape).filter(|_| bits.len() > 1 && tensor.layout.span() <= 1 << 24);
            let (listed, fill) =
                (bits.len() > 1, Some(Fill::literal(dtype, if bits.is_empty() { vec![0] } else { bits })));
            *tensor = match dense {
                Some(dense) => Tensor::new(dtype, dense, fill).copied(tensor.layout.clone(), |_| {}),
                None if listed => return Err("its strides are too long for listed values".into()),
                None => Tensor::new(dtype, tensor.layout.clone(), fill),
            };
        }
        index => {
            let index = index
                .parse::<toml::Value>()
                .map_err(|_| "expected `.shape`, `.stride`, `.offset` or an index such as [0,2]")?;
            let index =
                Some(naturals(&index, shape.len())?).filter(|index| index.iter().zip(&shape).all(|(i, n)| i < n));
            let at = tensor.layout.offset_of(&index.ok_or(format!("the index is outside the shape {shape:?}"))?);
            let value = value
                .as_integer()
                .filter(|n| dtype.integers().contains(n))
                .ok_or(format!("expected a whole number that {dtype} holds"))?;
            tensor.patches.insert(0, Patch { at, value });
        }
    }
    Ok(())
}
