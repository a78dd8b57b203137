//! Operands as registers, and variables as addresses.

use super::{DISCARD, Decoder};
use crate::emu::alu::lanewise;
use crate::emu::memory::Memory;
use crate::emu::program::{CONSTANT, Flow, Global, Program, Reg, Special};
use crate::ptx::{Operand, Space, type_size};

/// Real limits are lower: 512 KiB for a thread, and 227 KiB for a block.
const MAX_LOCAL_BYTES: u64 = 1 << 19;
const MAX_SHARED_BYTES: u64 = 1 << 18;

fn literal(operand: &Operand, ty: &str) -> Option<u64> {
    Some(match (operand, ty) {
        (Operand::F32(bits), "f64") => f64::from(f32::from_bits(*bits)).to_bits(),
        (Operand::F64(bits), "f32") => (f64::from_bits(*bits) as f32).to_bits().into(),
        (Operand::F32(bits), _) => (*bits).into(),
        (Operand::F64(bits), _) => *bits,
        (Operand::Int(value), _) => *value as u64,
        _ => return None,
    })
}

impl Decoder<'_> {
    pub(super) fn constant(&mut self, value: u64) -> Reg {
        *self.constants.entry(value).or_insert_with(|| {
            self.program.constants.push([value; 32]);
            CONSTANT | (self.program.constants.len() - 1) as Reg
        })
    }

    fn register(&self, number: u32) -> Option<Reg> {
        Some(self.frames.get(self.stack.last()?)? + number)
    }

    pub(super) fn destination(&self, operand: &Operand) -> Option<Reg> {
        match operand {
            Operand::Register(number) => self.register(*number),
            Operand::Sink => Some(DISCARD),
            Operand::List(items) if items.len() == 1 => self.destination(&items[0]),
            _ => None,
        }
    }

    /// The registers of a vector or of a pair `p|q`, or the one register.
    pub(super) fn destinations(&self, operand: &Operand) -> Option<Vec<Reg>> {
        match operand {
            Operand::List(items) => items.iter().map(|item| self.destination(item)).collect(),
            single => Some(vec![self.destination(single)?]),
        }
    }

    pub(super) fn sources(&mut self, operands: &[Operand], ty: &str) -> Option<Vec<Reg>> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    pub(super) fn source(&mut self, operand: &Operand, ty: &str) -> Option<Reg> {
        let value = match operand {
            Operand::Register(number) => return self.register(*number),
            Operand::List(items) if items.len() == 1 => return self.source(&items[0], ty),
            Operand::Name(name) => return self.special(name),
            Operand::Not(predicate) => {
                let (src, dst) = (self.source(predicate, "pred")?, self.temporaries.next()?);
                self.emit_alu(lanewise(|a, _, _, _| !a), dst, &[src], Flow::All);
                return Some(dst);
            }
            Operand::Variable(index, offset) => self.variable(*index)?.wrapping_add_signed(*offset),
            other => literal(other, ty)?,
        };
        Some(self.constant(value))
    }

    fn special(&mut self, name: &str) -> Option<Reg> {
        let (stem, axis) = name.split_once('.').map_or((name, None), |(stem, axis)| (stem, "xyz".find(axis)));
        let special = match stem {
            "%tid" => Special::Thread(axis?),
            "%ntid" => Special::BlockSize(axis?),
            "%ctaid" => Special::Block(axis?),
            "%nctaid" => Special::GridSize(axis?),
            "%laneid" => Special::Lane,
            "%warpid" => Special::Warp,
            "%lanemask_lt" => Special::LaneMask([true, false, false]),
            "%lanemask_le" => Special::LaneMask([true, true, false]),
            "%lanemask_eq" => Special::LaneMask([false, true, false]),
            "%lanemask_ge" => Special::LaneMask([false, true, true]),
            "%lanemask_gt" => Special::LaneMask([false, false, true]),
            "%dynamic_smem_size" => Special::DynamicShared,
            "WARP_SZ" => return Some(self.constant(32)),
            "%nwarpid" => return Some(self.constant(64)),
            "%nsmid" => return Some(self.constant(1)),
            "%smid" | "%gridid" => return Some(self.constant(0)),
            _ => return None,
        };
        let program = &mut self.program;
        if !program.specials.iter().any(|(_, known)| *known == special) {
            program.specials.push((program.registers as Reg, special));
            program.registers += 1;
        }
        program.specials.iter().find(|(_, known)| *known == special).map(|(register, _)| *register)
    }

    /// A variable's address in its own space. It gets one when it is first used.
    pub(super) fn variable(&mut self, index: usize) -> Option<u64> {
        if let Some(&address) = self.addresses.get(&index) {
            return Some(address);
        }
        let (variable, program) = (&self.module.variables[index], &mut self.program);
        let address = match variable.space {
            Space::Shared if variable.bytes == 0 => Program::shared_address(0),
            Space::Shared => {
                (variable.bytes <= MAX_SHARED_BYTES && program.shared.len() < 1024).then_some(())?;
                program.shared.push((variable.plain_name(), variable.bytes));
                Program::shared_address(program.shared.len() - 1)
            }
            Space::Local | Space::Param => {
                let start = program.local_bytes.next_multiple_of(variable.align.clamp(1, 256));
                program.local_bytes = Some(start + variable.bytes).filter(|&end| end <= MAX_LOCAL_BYTES)?;
                start
            }
            Space::Global | Space::Const => self.global(index)?,
        };
        self.addresses.insert(index, address);
        Some(address)
    }

    fn global(&mut self, index: usize) -> Option<u64> {
        let variable = &self.module.variables[index];
        if !self.globals.contains_key(&index) {
            let (mut init, size) = (Vec::new(), type_size(&variable.ty)?.min(8) as usize);
            for item in &variable.init {
                let value = match item {
                    // One level of pointers covers tables of strings, and keeps this from recursing far.
                    Operand::Variable(other, offset) if !self.points_on(*other) => {
                        self.variable(*other)?.wrapping_add_signed(*offset)
                    }
                    other => literal(other, &variable.ty)?,
                };
                init.extend(&value.to_le_bytes()[..size]);
            }
            let is_constant = variable.space == Space::Const || !init.is_empty();
            self.globals
                .insert(index, Global { name: variable.plain_name(), bytes: variable.bytes, init, is_constant });
        }
        self.globals.get_index_of(&index).map(Memory::address)
    }

    fn points_on(&self, index: usize) -> bool {
        self.module.variables[index].init.iter().any(|item| matches!(item, Operand::Variable(..)))
    }
}
