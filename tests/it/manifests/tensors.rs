//! `check --tensor`. The kernel fails on one value, so a finding shows where that value was loaded.

use super::tripwire;
use crate::common::{Project, Ran};

const MATRIX: &str = "['rows', 'cols']";

fn npy(code: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{:117}\n", format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({shape}), }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn floats(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

fn check(project: &Project, file: impl AsRef<[u8]>, rest: &str) -> Ran {
    project.write("dump.bin", file).run(&format!("check m.toml --device emu --tensor x=dump.bin{rest}"))
}

#[test]
fn every_type_loads_in_either_byte_order() {
    let project = tripwire(MATRIX, "1");
    for (code, dtype, one) in [
        ("f2", " dtype=f16", &[0x00, 0x3c][..]),
        ("V2", " dtype=bf16", &[0x80, 0x3f]),
        ("f4", "", &1f32.to_le_bytes()),
        ("f8", " dtype=f64", &1f64.to_le_bytes()),
        ("i4", " dtype=i32", &[1, 0, 0, 0]),
        ("b1", " dtype=bool", &[1]),
    ] {
        for (order, one) in [('<', one.to_vec()), ('>', one.iter().rev().copied().collect())] {
            let file =
                |data: &[u8]| npy(&format!("{order}{code}"), false, "1, 2", &[&vec![0; one.len()], data].concat());
            check(&project, file(&vec![0; one.len()]), "").exits(0).says(&format!("rows=1 cols=2{dtype}: passed"));
            check(&project, file(&one), "").exits(1);
        }
    }
}

#[test]
fn fortran_order_keeps_each_value_at_its_index() {
    let project = tripwire(MATRIX, "7");
    for (fortran, index) in [(false, "[0,1]"), (true, "[1,0]")] {
        let file = npy("<f4", fortran, "2, 3", &floats([0.0, 7.0, 0.0, 0.0, 0.0, 0.0]));
        check(&project, &file, "").exits(1);
        check(&project, &file, &format!(" --set x{index}=0")).exits(0);
    }
}

#[test]
fn a_scalar_has_no_axes() {
    check(&tripwire("[]", "7"), npy("<f4", false, "", &floats([7.0])), "").exits(1);
    check(&tripwire("[]", "7"), npy("<f4", false, "", &floats([6.0])), "").exits(0);
}

#[test]
fn dims_are_solved_from_formulas() {
    let project = tripwire("['rows * cols', '2 * cols + 1']", "7");
    check(&project, npy("<f4", false, "12, 7", &floats([0.0; 84])), "").exits(0).says("rows=4 cols=3");
    check(&project, npy("<f4", false, "12, 6", &floats([0.0; 72])), "").exits(2).says("it has the shape [12, 6]");
}

#[test]
fn a_dump_shrinks_to_the_value_that_matters() {
    let project = tripwire(MATRIX, "-1234.5");
    let values = (0..300 * 200).map(|i| if i == 41_234 { -1234.5 } else { i as f32 });
    let findings = check(&project, npy("<f4", false, "300, 200", &floats(values)), " --json").exits(1).findings();
    assert_eq!(findings[0]["dims"], serde_json::json!({"rows": 1, "cols": 1}));
    std::fs::remove_file(project.path("dump.bin")).unwrap();
    project.run("replay --device emu").exits(1);
}

#[test]
fn a_key_picks_among_safetensors() {
    let project = tripwire("['cols']", "1");
    let header = r#"{"a:0":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},"b":{"dtype":"BF16","shape":[1],"data_offsets":[8,10]}}"#;
    let data = [floats([2.0, 3.0]), vec![0x80, 0x3f]].concat();
    let file = safetensors(header, &data);
    check(&project, &file, ":a:0").exits(0).says("cols=2: passed");
    check(&project, &file, ":b").exits(1).says("dtype=bf16");
    check(&project, &file, "").exits(2).says("a:0, b (pick one with FILE:KEY)");
    check(&project, safetensors(&header.replace("\"b\"", "\"x\""), &data), "").exits(1);
}

#[test]
fn a_truncated_file_is_named() {
    let (project, data) = (tripwire(MATRIX, "7"), floats([0.0; 6]));
    let header = r#"{"only":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}"#;
    for file in [npy("<f4", false, "2, 3", &data), safetensors(header, &data)] {
        check(&project, &file, "").exits(0);
        for len in [0, 7, 9, 30, file.len() - 24, file.len() - 1] {
            check(&project, &file[..len], "").exits(2).says("x=dump.bin: ").says("truncated");
        }
    }
}

#[test]
fn a_file_that_does_not_fit_is_named() {
    let (project, data) = (tripwire(MATRIX, "7"), floats([0.0; 6]));
    for (file, rest, cause) in [
        (npy("<f4", false, "6,", &data), "", "it has the shape [6], and `x` is [rows, cols]"),
        (npy("<f4", false, "2, 3", &data), " --set cols=4", "which here is [2, 4]"),
        (npy("<f4", false, "2, 3", &data), " --set dtype=f16", "it holds f32, and `x` is f16"),
        (npy("<u4", false, "2, 3", &data), "", "the manifest's `dtypes` are f32, f64"),
        (npy("<c8", false, "1, 3", &data), "", "its type `<c8` is not supported"),
        (npy("<f4", false, "0, 3", &[]), "", "`rows` must be from 1"),
        (npy("<f4", false, "4294967296, 4294967296", &[]), "", "past the limit of 67,108,864 elements"),
        (npy("<f4", false, &"(".repeat(60), &[]), "", "not plain numbers"),
        (b"PK\x03\x04 an archive".to_vec(), "", "zip archive"),
        (b"1.0, 2.0, 3.0".to_vec(), "", "neither an .npy nor"),
    ] {
        check(&project, file, rest).exits(2).says("x=dump.bin: ").says(cause);
    }
    project.run("check m.toml --device emu --tensor y=dump.bin").exits(2).says("unknown input `y`");
    project.run("check m.toml --device emu --tensor x=absent.npy").exits(2).says("absent.npy: cannot read it");
}
