//! A document's findings, grouped into defects and ranked by harm.

use indexmap::{IndexMap, IndexSet};
use serde::{Serialize, Serializer};

use super::document::{Document, FindingEntry};
use crate::findings::kinship::{Seen, have_one_cause, may_be};
use crate::findings::{Harm, Signature};
use crate::model::verdict::Kind;

#[derive(Clone, Debug, Serialize)]
pub struct Defect {
    /// The same in every run that finds it.
    pub id: String,
    pub harm: Harm,
    pub signature: Signature,
    /// These three are its first finding's.
    pub kind: Kind,
    pub message: String,
    pub source: Option<String>,
    /// Every finding in it is accepted for now.
    pub known: bool,
    /// The most harmful first, and then the smallest.
    pub findings: Vec<Member>,
}

/// A finding, as `targets[].findings[]` has it, with the name of its target.
#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub target: String,
    #[serde(flatten, serialize_with = "without_case_file")]
    pub finding: FindingEntry,
    /// Its harm, and the elements in its case.
    #[serde(skip)]
    rank: (Harm, u64),
}

/// A case file may be large, and the target's entry has it already.
fn without_case_file<S: Serializer>(finding: &FindingEntry, to: S) -> Result<S::Ok, S::Error> {
    FindingEntry { saved: None, ..finding.clone() }.serialize(to)
}

impl Defect {
    pub(super) fn targets(&self) -> String {
        const SHOWN: usize = 3;
        let all: IndexSet<&str> = self.findings.iter().map(|member| member.target.as_str()).collect();
        let more = if all.len() > SHOWN { format!(" and {} more", all.len() - SHOWN) } else { String::new() };
        Vec::from_iter(all.into_iter().take(SHOWN)).join(", ") + &more
    }

    pub(super) fn label(&self) -> &'static str {
        if self.known { "known" } else { self.harm.words() }
    }
}

impl Member {
    fn is(&self, related: fn(Seen, Seen) -> bool, other: &Self) -> bool {
        self.seen().zip(other.seen()).is_some_and(|(ours, theirs)| related(ours, theirs))
    }

    fn seen(&self) -> Option<Seen<'_>> {
        let (saved, signature) = self.finding.saved.as_ref().zip(self.finding.signature.as_ref())?;
        Some(Seen { target: &self.target, saved, signature })
    }
}

pub(super) fn group(document: &Document) -> Vec<Defect> {
    let mut groups: IndexMap<(bool, Signature), Vec<Member>> = IndexMap::new();
    for (target, finding) in document.findings() {
        let Some(saved) = &finding.saved else { continue };
        let signature = finding.signature.clone().unwrap_or_else(|| Signature::of(saved, None));
        let size = saved.case.tensors.values().map(|tensor| tensor.layout.numel()).fold(0, u64::saturating_add);
        let member = Member { target: target.name.clone(), finding: finding.clone(), rank: (Harm::of(saved), size) };
        groups.entry((finding.known.is_some(), signature)).or_default().push(member);
    }
    // The order of the findings depends on timing, and which signature stands for a defect must not.
    groups.sort_by_cached_key(|(known, signature), _| (*known, serde_json::json!(signature).to_string()));
    let mut joined: Vec<(bool, Signature, Vec<Member>)> = Vec::new();
    for ((known, signature), members) in groups {
        let is_related = |other: &Member| members.iter().any(|own| own.is(have_one_cause, other));
        let mut related =
            joined.iter_mut().filter(|(theirs, _, others)| *theirs == known && others.iter().any(is_related));
        match related.next() {
            Some((.., first)) => {
                // These members may link defects that were apart so far.
                related.for_each(|(.., others)| first.append(others));
                first.extend(members);
            }
            None => joined.push((known, signature, members)),
        }
    }
    // A vague finding goes to one defect, and is no sign that two are the same.
    for own in (0..joined.len()).rev() {
        let (known, signature, members) = &joined[own];
        let takes_them = |&other: &usize| {
            let (theirs, _, others) = &joined[other];
            other != own
                && theirs == known
                && members.iter().any(|own| others.iter().any(|other| own.is(may_be, other)))
        };
        let size = |&other: &usize| joined[other].2.len();
        if let Some(other) = (0..joined.len()).filter(takes_them).max_by_key(size).filter(|_| signature.op.is_some()) {
            let members = std::mem::take(&mut joined[own].2);
            joined[other].2.extend(members);
        }
    }
    joined.retain(|(.., members)| !members.is_empty());
    let defect = |(known, signature, mut findings): (bool, Signature, Vec<Member>)| {
        findings.sort_by_cached_key(|member| (member.rank, member.target.clone()));
        let Member { finding, rank: (harm, _), .. } = &findings[0];
        Defect {
            id: blake3::hash(serde_json::json!(signature).to_string().as_bytes()).to_hex()[..8].into(),
            harm: *harm,
            kind: finding.kind,
            message: finding.message.clone(),
            source: finding.source.clone(),
            signature,
            known,
            findings,
        }
    };
    let mut defects: Vec<Defect> = joined.into_iter().map(defect).collect();
    defects.sort_by_key(|defect| (defect.known, defect.harm, std::cmp::Reverse(defect.findings.len())));
    defects
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::campaign::Summary;
    use crate::findings::Finding;
    use crate::findings::corpus::Saved;

    /// How many findings each defect has. A finding is an op with the kernels that it may be in.
    fn sizes(findings: &[(&str, &[&str])]) -> Vec<usize> {
        let targets = [crate::target::find_one("torch/avg_pool1d", &Default::default()).unwrap().into()];
        let file = include_str!("../../reports/torch/avg-pool2d-padding/case.json");
        let (backend, _) = crate::runner::scripted::gpu(|_, _| crate::runner::scripted::Shows::Nothing);
        let mut summary = Summary::new(&targets);
        for &(op, kernels) in findings {
            let mut saved: Saved = serde_json::from_str(file).unwrap();
            let Saved { case, finding, .. } = &mut saved;
            (case.op, finding.kernel, finding.kernel_file) = (op.into(), None, None);
            match kernels {
                [only] => (finding.kernel, finding.kernel_file) = (Some(only.to_string()), Some("pool.cu".into())),
                _ => finding.among = kernels.iter().map(|kernel| kernel.to_string()).collect(),
            }
            summary.targets[0].findings.push(Finding::of_file(saved, "case.json".as_ref()));
        }
        let defects = group(&Document::new(&summary, Some(&backend), Default::default()));
        defects.iter().map(|defect| defect.findings.len()).collect()
    }

    #[test]
    fn findings_that_a_third_links_are_one_defect() {
        let all: [(_, &[_]); 4] = [("one", &["a"]), ("other", &["b"]), ("one", &["z"]), ("other", &["z"])];
        assert_eq!([sizes(&all[..2]), sizes(&all)], [vec![1, 1], vec![4]]);
    }

    #[test]
    fn a_finding_in_either_of_two_kernels_does_not_join_their_defects() {
        let all: [(_, &[_]); 4] = [("p", &["a", "b"]), ("q", &["b", "a"]), ("one", &["a"]), ("other", &["b"])];
        assert_eq!([sizes(&all[..2]), sizes(&all[1..]), sizes(&all)], [vec![2], vec![2, 1], vec![3, 1]]);
    }
}
