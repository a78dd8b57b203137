//! How long each known bug takes to find and to shrink, from an empty corpus, over many seeds.
//!
//! `cargo bench --bench known_bugs -- DEVICE [SEEDS]`. It also checks that each file is small, fails
//! on replay and passes on the correct kernel.

#[allow(dead_code)]
#[path = "../tests/it/common.rs"]
mod common;

use std::collections::HashSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{Project, Ran};

/// The resident bytes of a process and of its children.
fn resident(pid: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let own = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children = threads.map(|thread| std::fs::read_to_string(thread.path().join("children")).unwrap_or_default());
    1024 * own.unwrap_or(0) + children.map(|pids| pids.split_whitespace().map(resident).sum::<u64>()).sum::<u64>()
}

/// Also returns the seconds from start to exit, and the most memory that was seen.
fn measured(project: &Project, args: &str) -> (Ran, f64, u64) {
    let start = Instant::now();
    let mut child = project.command(args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(resident(&child.id().to_string()));
        std::thread::sleep(Duration::from_millis(10));
    }
    (child.wait_with_output().unwrap().into(), start.elapsed().as_secs_f64(), peak)
}

fn median_and_worst(mut seconds: Vec<f64>) -> String {
    seconds.sort_by(f64::total_cmp);
    format!("{:.1} / {:.1}", seconds[seconds.len() / 2], seconds[seconds.len() - 1])
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let device = format!("--device {} --gpu-only", args.first().map_or("auto", String::as_str));
    let seeds: u64 = args.get(1).map_or(10, |seeds| seeds.parse().unwrap());
    println!(
        "| Bug | Found, s (median / worst) | Shrunk, s (median / worst) | Largest file, bytes | Host memory, MiB |"
    );
    println!("|---|---|---|---|---|");
    for bug in Project::new().run("list known-bugs --json").json()["targets"].as_array().unwrap() {
        let (name, op) = (bug["name"].as_str().unwrap(), bug["op"].as_str().unwrap());
        let (mut found, mut shrunk, mut largest, mut memory, mut replayed) = (vec![], vec![], 0, 0, HashSet::new());
        for seed in 1..=seeds {
            let project = Project::new();
            let (ran, seconds, peak) =
                measured(&project, &format!("fuzz {name} {device} --seed {seed} --fail-fast --json"));
            let finding = &ran.exits(1).findings()[0];
            let (file, shrinking) =
                (project.read(finding["file"].as_str().unwrap()), finding["shrink_seconds"].as_f64().unwrap());
            // Everything but the shrinking counts as search, starting and ending the process too.
            found.push(seconds - shrinking);
            shrunk.push(shrinking);
            (largest, memory) = (largest.max(file.len()), memory.max(peak));
            eprintln!(
                "{name} seed {seed}: {:.1} + {shrinking:.1} s, {} {}",
                seconds - shrinking,
                finding["dims"],
                finding["explanation"][0]
            );
            if replayed.insert(serde_json::from_str::<serde_json::Value>(&file).unwrap()["case"].to_string()) {
                project.run(&format!("replay {device}")).exits(1);
                project.run(&format!("replay {device} --target {op}")).exits(0);
            }
        }
        let (found, shrunk) = (median_and_worst(found), median_and_worst(shrunk));
        println!(
            "| `{}` | {found} | {shrunk} | {largest} | {} |",
            name.trim_start_matches("known-bugs/"),
            memory >> 20
        );
    }
}
