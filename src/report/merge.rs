//! Joins the reports and corpora of several runs, with one entry for each finding.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::document::{Document, FindingEntry, TargetEntry};
use crate::campaign::Shard;
use crate::findings::corpus::{self, REPORT_FILE, Saved};
use crate::model::error::{Error, Result, Source};

const MAX_REPORT_BYTES: u64 = 1 << 30;

/// The case files to add to the corpus, by their op and their file's name.
#[derive(Default)]
struct Harvest(BTreeMap<(String, OsString), Saved>);

/// Each folder may hold a report, case files or both. The cases go into `corpus`.
pub fn merge(folders: &[PathBuf], corpus: &Path) -> Result<Document> {
    let (mut documents, mut harvest, mut errors) = (Vec::new(), Harvest::default(), Vec::new());
    let mut empty = None;
    for folder in folders.iter().filter(|folder| folder.exists()) {
        let (own, all) = (folder.join(REPORT_FILE), corpus::json_files(folder)?);
        // A folder with no report of its own may be an artifact that holds some further down.
        let reports = all.iter().filter(|file| if own.exists() { **file == own } else { file.ends_with(REPORT_FILE) });
        for report in reports {
            documents.push(Source::read(report, MAX_REPORT_BYTES)?.parse_json::<Document>("report")?);
        }
        empty = empty.or(all.is_empty().then_some(folder));
        for file in corpus::files(folder)? {
            let add = |saved: Saved| {
                let manifest = recorded_manifest(&file, &saved);
                let to = corpus.join(harvest.add(&file, saved)?);
                manifest.map_or(Ok(()), |manifest| copy_beside(&manifest, &to))
            };
            errors.extend(Saved::read(&file).and_then(add).err());
        }
    }
    let missing_shards = missing_shards(&documents)?;
    if let Some(absent) = folders.iter().find(|folder| !folder.exists()).filter(|_| missing_shards.is_empty()) {
        return Err(Error::input(format!("cannot read {}: there is no such folder", absent.display())));
    } else if let Some(empty) = empty.filter(|_| missing_shards.is_empty()) {
        return Err(Error::input(format!("{} holds no report and no case file", empty.display())));
    }

    let mut merged = Document { version: env!("CARGO_PKG_VERSION").into(), missing_shards, ..Document::default() };
    documents.into_iter().for_each(|document| merged.add(document));
    merged.targets.iter_mut().for_each(TargetEntry::list_unchecked);
    for finding in merged.targets.iter_mut().flat_map(|target| &mut target.findings) {
        // A report from standard output leaves its cases to the corpus.
        finding.saved = finding.saved.take().or_else(|| harvest.get(Path::new(finding.file.as_ref()?)).cloned());
        if let Some(saved) = &finding.saved {
            let name = finding.file.clone().unwrap_or_else(|| format!("{}.json", finding.fingerprint));
            let path = corpus.join(harvest.add(Path::new(&name), saved.clone())?).display().to_string();
            finding.diagnostic = finding.diagnostic.replace(&name, &path);
            finding.file = Some(path);
        }
    }
    for ((op, name), saved) in harvest.0 {
        let path = corpus.join(op).join(name);
        errors.extend((!path.exists()).then(|| saved.write(&path).err()).flatten());
    }
    merged.errors.extend(errors.iter().map(Into::into));
    Ok(merged.with_defects())
}

/// `warpfuzz run` writes a case's manifest beside it, and the case cannot run without that.
fn recorded_manifest(file: &Path, saved: &Saved) -> Option<PathBuf> {
    let name = Path::new(&saved.target).file_name().filter(|_| saved.program.is_some())?;
    Some(file.with_file_name(name)).filter(|manifest| manifest.is_file())
}

fn copy_beside(file: &Path, neighbour: &Path) -> Result<()> {
    let to = neighbour.with_file_name(file.file_name().unwrap_or_default());
    if to.exists() { Ok(()) } else { corpus::write_whole(&to, &Source::read(file, MAX_REPORT_BYTES)?.text) }
}

/// Of two files for one symptom, the smaller case wins.
fn size(saved: &Saved) -> (u64, u64) {
    let elements =
        saved.case.tensors.values().map(|tensor| tensor.layout.shape.iter().copied().fold(1, u64::saturating_mul));
    (elements.fold(0, u64::saturating_add), saved.case.digest())
}

impl Harvest {
    fn get(&self, file: &Path) -> Option<&Saved> {
        self.0.get(&(file.parent()?.file_name()?.to_str()?.into(), file.file_name()?.into()))
    }

    /// Returns the file's path within a corpus.
    fn add(&mut self, file: &Path, saved: Saved) -> Result<PathBuf> {
        let op = saved.case.op.clone();
        let is_plain = !op.is_empty() && op.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = file.file_name().filter(|_| is_plain);
        let name = name.ok_or_else(|| Error::input(format!("{}: {op:?} cannot be an op's name", file.display())))?;
        let path = Path::new(&op).join(name);
        let kept = self.0.entry((op, name.into())).or_insert_with(|| saved.clone());
        if size(&saved) < size(kept) {
            *kept = Saved { known: saved.known.clone().or(kept.known.take()), ..saved };
        }
        Ok(path)
    }
}

fn missing_shards(documents: &[Document]) -> Result<Vec<Shard>> {
    let sharded: Vec<(Shard, &Document)> =
        documents.iter().filter_map(|document| Some((document.shard?, document))).collect();
    let Some(&(Shard { count, .. }, first)) = sharded.first() else {
        return Ok(documents.iter().flat_map(|document| document.missing_shards.clone()).collect());
    };
    // Each target needs every shard, whichever reports they come in.
    let mut finished: BTreeMap<&str, BTreeMap<u16, bool>> = BTreeMap::new();
    for (shard, document) in &sharded {
        if shard.count != count || document.seed != first.seed {
            let seed = |document: &Document| document.seed.clone().unwrap_or_default();
            let (ours, theirs) = (seed(document), seed(first));
            return Err(Error::input(format!(
                "shard {shard} with seed {ours} is not of one campaign with shard {} with seed {theirs}",
                sharded[0].0
            )));
        }
        for target in &document.targets {
            if finished.entry(&target.name).or_default().insert(shard.number, !document.interrupted).is_some() {
                return Err(Error::input(format!("shard {shard} is given twice")));
            }
        }
    }
    let is_missing =
        |number: &u16| finished.is_empty() || finished.values().any(|shards| shards.get(number) != Some(&true));
    let mut missing = (1..=count).filter(is_missing).map(|number| Shard { number, count }).collect();
    add_new(&mut missing, documents.iter().flat_map(|document| document.missing_shards.clone()).collect());
    Ok(missing)
}

fn add_new<T: PartialEq>(ours: &mut Vec<T>, theirs: Vec<T>) {
    let new: Vec<T> = theirs.into_iter().filter(|item| !ours.contains(item)).collect();
    ours.extend(new);
}

impl Document {
    /// With another run's results, as `merge` would add them.
    pub fn joined(mut self, other: Self) -> Self {
        self.add(other);
        self.targets.iter_mut().for_each(TargetEntry::list_unchecked);
        self.with_defects()
    }

    fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.seed = self.seed.take().or(other.seed);
        self.device_name = match (self.device_name.take(), other.device_name) {
            (Some(ours), Some(theirs)) if !ours.contains(&theirs) => Some(format!("{ours} and {theirs}")),
            (ours, theirs) => ours.or(theirs),
        };
        self.max_memory = self.max_memory.max(other.max_memory);
        self.interrupted |= other.interrupted;
        self.strict |= other.strict;
        self.min_passed = self.min_passed.max(other.min_passed);
        add_new(&mut self.required_checks, other.required_checks);
        self.files.extend(other.files);
        add_new(&mut self.errors, other.errors);
        // One GPU is as good as another, but the emulator's results are never counted as a GPU's.
        let is_emulated = |target: &TargetEntry| target.device == "emu";
        for target in other.targets {
            match self
                .targets
                .iter_mut()
                .find(|own| own.name == target.name && is_emulated(own) == is_emulated(&target))
            {
                Some(own) => own.add(target),
                None => self.targets.push(target),
            }
        }
    }
}

impl TargetEntry {
    fn add(&mut self, other: Self) {
        let (ours, theirs) = (&mut self.cases, other.cases);
        (ours.passed, ours.partial) = (ours.passed + theirs.passed, ours.partial + theirs.partial);
        (ours.failed, ours.skipped) = (ours.failed + theirs.failed, ours.skipped + theirs.skipped);
        self.elements_checked += other.elements_checked;
        self.cases_over_2_31 += other.cases_over_2_31;
        self.cases_emulated_beside += other.cases_emulated_beside;
        self.dry_runs += other.dry_runs;
        let digest = |hex: &str| u64::from_str_radix(hex, 16).unwrap_or(0);
        self.cases_digest = format!("{:016x}", digest(&self.cases_digest).wrapping_add(digest(&other.cases_digest)));
        for (ours, theirs) in [
            (&mut self.passed_by_dtype, other.passed_by_dtype),
            (&mut self.partial_reasons, other.partial_reasons),
            (&mut self.skip_reasons, other.skip_reasons),
            (&mut self.refusals, other.refusals),
        ] {
            theirs.into_iter().for_each(|(key, count)| *ours.entry(key).or_default() += count);
        }
        for (class, theirs) in other.edges {
            let ours = self.edges.entry(class).or_default();
            (ours.tried, ours.failed) = (ours.tried + theirs.tried, ours.failed + theirs.failed);
        }
        add_new(&mut self.guards, other.guards);
        add_new(&mut self.compiles_for, other.compiles_for);
        for (kernel, had_huge_case) in other.kernels {
            *self.kernels.entry(kernel).or_default() |= had_huge_case;
        }
        add_new(&mut self.checks_off, other.checks_off);
        self.searched |= other.searched;
        self.compared_values = self.compared_values.zip(other.compared_values).map(|(ours, theirs)| ours || theirs);
        self.cases_over_2_31_compared += other.cases_over_2_31_compared;
        for (why, case) in other.smallest_refused {
            self.smallest_refused.entry(why).or_insert(case);
        }
        self.coverage =
            self.coverage.take().into_iter().chain(other.coverage).reduce(|ours, theirs| ours.union(&theirs));
        for finding in other.findings {
            // A known finding must not swallow a new one.
            let is_same = |own: &&mut FindingEntry| {
                own.fingerprint == finding.fingerprint && own.known.is_some() == finding.known.is_some()
            };
            match self.findings.iter_mut().find(is_same) {
                Some(own) if finding.saved.as_ref().map(size) < own.saved.as_ref().map(size) => *own = finding,
                Some(_) => {}
                None => self.findings.push(finding),
            }
        }
    }
}
