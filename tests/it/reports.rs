//! Reports and exported reproducers.

use std::process::Command;

use crate::common::{Project, Ran, repository};
use crate::conformance::{COPY, MAX, fault_line, project};

const HOSTILE: &str = "<script>alert(\"x\")</script> 'q' ``` {0} [a](b) | */ \\\n# line two";

/// A finding in a manifest with a hostile name, marked with a hostile reason, and every report of it.
fn hostile_reports() -> Project {
    let project = project("write_before_start", COPY);
    let name = HOSTILE.replace('/', "") + ".toml";
    project.write(&name, project.read("kernel.toml"));
    project.write("kernels.cu", project.read("kernels.cu").replace("// FAULT", "// <script> ``` FAULT"));
    let run = |args: &str, last: &str| Ran::from(project.command(args).arg(last).output().unwrap());
    run("fuzz --device emu --seed 1 --cases 100 --report new", &name).exits(1);
    run(&format!("mark {} --known", project.files("corpus")[0]), HOSTILE).exits(0);
    project.run("replay --device emu --report known").exits(0);
    for format in ["cu", "md"] {
        let exported = project.run(&format!("export {} --to {format}", project.files("corpus")[0])).exits(0);
        project.write(&format!("export.{format}"), exported.out);
    }
    project
}

#[test]
fn users_text_stays_text() {
    let project = hostile_reports();
    for folder in ["new", "known"] {
        for file in ["report.html", "junit.xml"] {
            let text = project.read(&format!("{folder}/{file}"));
            assert!(text.contains("alert(") && !text.contains("<script"), "{text}");
        }
    }
    let program = project.read("export.cu");
    let opening = program.split_once("#include").unwrap().0;
    assert!(opening.contains("line two"));
    assert!(
        opening.lines().all(|line| (line.is_empty() || line.starts_with("//")) && !line.ends_with('\\')),
        "{opening}"
    );
}

#[test]
fn a_reproducer_includes_only_the_systems_headers() {
    let program = hostile_reports().read("export.cu");
    assert!(program.contains("u64 fill_bits(") && !program.contains("#include \""), "{program}");
}

#[test]
#[ignore = "needs the Python packages in ci/requirements.txt"]
fn independent_readers_accept_the_reports() {
    let (project, line) = (hostile_reports(), fault_line("write_before_start").unwrap());
    let mut python = Command::new("python3");
    python.arg(repository("tests/read_reports.py")).args([HOSTILE, &line]).current_dir(project.path(""));
    Ran::from(python.output().unwrap()).exits(0);
}

#[test]
fn the_page_is_self_contained_and_shows_what_was_never_tried() {
    let project = project("wrong_value", COPY);
    project.run("fuzz kernel.toml --device emu --seed 1 --cases 100 --report out").exits(1);
    let page = project.read("out/report.html");
    for part in ["never tried", "not promised", "The shrinker's probes, by <code>length</code>", "KERNEL(wrong_value)"]
    {
        assert!(page.contains(part), "no {part}");
    }
    assert_eq!((page.matches("<rect class=\"wrong\"").count(), page.matches("<rect class=\"right\"").count()), (1, 31));
    assert!(!page.contains("src=") && !page.contains("href="));
}

#[test]
fn a_bug_report_has_the_cause_the_versions_and_no_home_path() {
    let (project, home) = (project("write_before_start", COPY), Project::new());
    for file in ["kernel.toml", "kernels.cu", "kernels.ptx"] {
        home.write(&format!("private/{file}"), project.read(file));
    }
    let manifest = home.path("private/kernel.toml").display().to_string();
    project.run(&format!("check {manifest} --device emu --set length=99")).exits(1);
    let export = format!("export {} --to md", project.files("corpus")[0]);
    project.run(&export).exits(2).says("outside this project");
    let output = project.command(&format!("{export} --target {manifest}")).env("HOME", home.path("")).output();
    let ran = Ran::from(output.unwrap()).exits(0);
    assert!(!ran.out.contains(home.path("").to_str().unwrap()), "{}", ran.out);
    ran.says("~/private/kernel.toml")
        .says("passes with length = 40; fails with 41")
        .says("nvcc release 12.0")
        .says("int main()");
}

#[test]
fn a_reproducer_takes_a_slow_kernel_for_its_bug_only_if_that_is_a_hang() {
    for (kernel, waits) in [("never_ends", "finish(3, true,"), ("write_before_start", "finish(90, false,")] {
        let project = project(kernel, COPY);
        project.run("check kernel.toml --device emu --set length=41").exits(1);
        project.run(&format!("export {} --to cu", project.files("corpus")[0])).exits(0).says(waits);
    }
}

/// Builds the reproducer that `export` prints, and runs it if there is a GPU to run it on.
fn reproducer(project: &Project, export: &str, run: bool) -> Option<Ran> {
    project.write("repro.cu", project.run(&format!("export --to cu {export}")).exits(0).out);
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", "repro.cu", "-o", "repro", if run { "-arch=native" } else { "-c" }]);
    Ran::from(nvcc.current_dir(project.path("")).output().unwrap()).exits(0);
    run.then(|| Command::new(project.path("repro")).output().unwrap().into())
}

fn known_bug(op: &str, run: bool) {
    let files = std::fs::read_dir(repository("corpus").join(op)).unwrap().map(|entry| entry.unwrap().path());
    let file = files.into_iter().find(|file| std::fs::read_to_string(file).unwrap().contains("\"known\"")).unwrap();
    let (project, file) = (Project::new(), file.display());
    if let Some(ran) = reproducer(&project, &file.to_string(), run) {
        print!("{op}: {}", ran.exits(1).says("FAIL").out);
        reproducer(&project, &format!("{file} --target {op}"), run).unwrap().exits(0).says("PASS");
    }
}

#[test]
#[ignore = "needs nvcc"]
fn a_reproducer_builds_with_nvcc_alone() {
    known_bug("sparse_kernel_map", false);
    let project = hostile_reports();
    reproducer(&project, &project.files("corpus")[0], false);
}

fn launchers_bugs(run: bool) {
    for (name, sizes, call) in [
        ("small_scratch", "rows=1 cols=257", "(y, x, (1ll) * (257ll))"),
        ("tall_grid", "rows=65536 cols=1", "(y, x, (65536ll), (1ll))"),
    ] {
        let project = Project::new();
        project.copy("examples/launchers", ".").run(&format!("check {name}.toml --device emu --set {sizes}")).exits(1);
        let ran = reproducer(&project, &project.files("corpus")[0], run);
        assert!(project.read("repro.cu").contains(&format!("{name}{call}")));
        ran.map(|ran| ran.exits(1).says("FAIL"));
    }
}

#[test]
#[ignore = "needs nvcc"]
fn slow_a_reproducer_holds_the_launcher_and_the_call() {
    launchers_bugs(false);
}

#[test]
#[ignore = "needs nvcc and a GPU"]
fn a_launchers_reproducer_fails_on_a_gpu() {
    launchers_bugs(true);
}

/// A user's kernel, from `source`: its reproducer fails, and passes once `correct` is put in.
fn users_bug(source: &str, kernel: &str, rule: &str, correct: &str) {
    let project = project(kernel, rule);
    let manifest = project.read("kernel.toml").replace("kernels.ptx", source).replace("4096", "63");
    project.write("kernel.toml", &manifest).write("fixed.toml", manifest.replace(kernel, correct));
    project.run("fuzz kernel.toml --device emu --seed 1 --cases 100 --fail-fast").exits(1);
    let file = &project.files("corpus")[0];
    reproducer(&project, file, true).unwrap().exits(1);
    reproducer(&project, &format!("{file} --target fixed.toml"), true).unwrap().exits(0);
}

macro_rules! on_a_gpu {
    ($($name:ident: $test:expr;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            $test
        }
    )*};
}

on_a_gpu! {
    gpu_reproducer_of_the_convolution: known_bug("conv_transpose3d", true);
    gpu_reproducer_of_the_pooling: known_bug("max_pool1d_backward", true);
    gpu_reproducer_of_farthest_points: known_bug("farthest_points", true);
    gpu_reproducer_of_index_select: known_bug("index_select", true);
    gpu_reproducer_of_the_kernel_map: known_bug("sparse_kernel_map", true);
    gpu_reproducer_of_a_wrong_value: users_bug("kernels.cu", "wrong_value", COPY, "copy");
    gpu_reproducer_of_a_stray_read_from_ptx: users_bug("kernels.ptx", "max_overrun", MAX, "masks_off_a_load");
}
