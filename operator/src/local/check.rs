//! What the API server and then the operator would say of a set of manifests. No I/O.

use std::collections::BTreeMap;

use geminga_crds::manifests::{Manifests, Problem};
use geminga_crds::validate::FieldError;
use kube::core::ObjectMeta;
use serde_json::Value;

use crate::plan::{Item, Plan, Severity};

#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<Problem>,
    /// What an object would wait for. It may well exist, outside these files.
    pub warnings: Vec<Problem>,
}

pub fn check(files: &Manifests) -> Findings {
    // A refused object is planned as unreadable, so that its children do not also report it as missing.
    let refused = files.problems.iter().filter_map(|problem| problem.object.clone()).map(|id| {
        let metadata = ObjectMeta { name: Some(id.name), namespace: id.namespace, ..ObjectMeta::default() };
        Item::parse(&id.kind, &metadata, &Value::Null)
    });
    let accepted = files.objects.values().map(|declared| Item::from(declared.object.clone()));
    let plan = Plan::new(&refused.chain(accepted).collect(), &BTreeMap::new());

    let mut findings = Findings { errors: files.problems.clone(), warnings: Vec::new() };
    // "Not ready" only points at another object, which has its own finding.
    for (id, problem) in plan.problems().filter(|(_, problem)| !problem.reason.ends_with("NotReady")) {
        let Some(declared) = files.objects.get(id) else { continue };
        let list = match problem.severity {
            Severity::Stalled => &mut findings.errors,
            Severity::Reconciling => &mut findings.warnings,
        };
        let error = FieldError::new(problem.field.unwrap_or_default(), &problem.message);
        list.push(Problem { place: declared.place.clone(), object: Some(id.clone()), error });
    }
    for list in [&mut findings.errors, &mut findings.warnings] {
        list.sort_by(|a, b| a.place.cmp(&b.place));
    }
    findings
}
