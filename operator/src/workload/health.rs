//! Reads Kubernetes' view of a workload, and says what it is waiting for.

use geminga_crds::Size;
use serde_json::Value;

use super::{Workload, load_balancer};
use crate::plan::Problem;

impl Workload<'_> {
    /// Why an existing claim cannot become what the spec asks.
    pub fn claim_mismatch(&self, claim: &Value) -> Option<Problem> {
        let wanted = &self.cluster.spec.storage.embedded;
        let name = self.child("data");
        let class = claim["spec"]["storageClassName"].as_str().unwrap_or_default();
        if wanted.storage_class_name.as_ref().is_some_and(|wanted| wanted != class) {
            let message = format!(
                "the volume claim {name} exists with class {class:?}; name that class, or delete the claim and its data"
            );
            return Some(Problem::stalled("VolumeMismatch", message).at("spec.storage.embedded.storageClassName"));
        }
        let requested = size(&claim["spec"]["resources"]["requests"]).filter(|requested| *requested > wanted.size)?;
        let message = format!("the volume claim {name} cannot shrink; set the size to {requested} or more");
        Some(Problem::stalled("VolumeMismatch", message).at("spec.storage.embedded.size"))
    }

    pub fn claim_progress(&self, claim: &Value) -> Option<Problem> {
        let wanted = self.cluster.spec.storage.embedded.size;
        let actual = size(&claim["status"]["capacity"]).filter(|actual| *actual < wanted)?;
        let name = self.child("data");
        let message =
            format!("the volume is growing from {actual} to {wanted}; if this lasts, describe the claim {name}");
        // Many drivers finish only while a pod has the volume mounted.
        (self.cluster.spec.brokers.replicas > 0).then(|| Problem::reconciling("VolumeGrowing", message))
    }

    pub fn service_progress(&self, service: &Value) -> Option<Problem> {
        let name = service["metadata"]["name"].as_str()?;
        let message = format!("the Service {name} has no load balancer yet; if this lasts, describe the Service");
        (service["spec"]["type"] == "LoadBalancer" && load_balancer(service).is_none())
            .then(|| Problem::reconciling("AwaitingLoadBalancer", message))
    }

    /// `None` once the pod is as `set` says: ready and up to date, or gone.
    pub fn pod_progress(&self, set: &Value, pod: Option<&Value>) -> Option<Problem> {
        let name = self.pod_name();
        let waiting = |reason, message: String| Some(Problem::reconciling(reason, message));
        if self.cluster.spec.brokers.replicas == 0 {
            return pod.and(waiting("Stopping", format!("the pod {name} is stopping")));
        }
        let Some(pod) = pod else {
            let set = self.child("broker");
            return waiting(
                "Starting",
                format!("the pod {name} does not exist yet; if this lasts, describe the StatefulSet {set}"),
            );
        };
        let current = set["status"]["observedGeneration"] == set["metadata"]["generation"]
            && set["status"]["updateRevision"] == pod["metadata"]["labels"]["controller-revision-hash"];
        if !current || !pod["metadata"]["deletionTimestamp"].is_null() {
            return waiting("Restarting", format!("the pod {name} is being replaced"));
        }

        let condition = |kind: &str| pod["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind);
        if condition("Ready").is_some_and(|ready| ready["status"] == "True") {
            return None;
        }
        if let Some(unscheduled) = condition("PodScheduled").filter(|scheduled| scheduled["status"] == "False") {
            let cause = unscheduled["message"].as_str().unwrap_or_default().trim_end_matches('.');
            return waiting(
                "Unschedulable",
                format!("the pod {name} has no node ({cause}); check spec.brokers and spec.storage"),
            );
        }
        let container = &pod["status"]["containerStatuses"][0];
        if container["state"]["waiting"]["reason"].as_str().is_some_and(|reason| reason.contains("Image")) {
            let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
            return waiting(
                "ImageUnavailable",
                format!("the image {image} cannot be pulled; check spec.image and imagePullSecrets"),
            );
        }
        match [&container["state"], &container["lastState"]].into_iter().find_map(|state| state.get("terminated")) {
            Some(exit) => {
                let last_words = exit["message"].as_str().and_then(|log| log.trim().lines().last());
                let cause = last_words.or(exit["reason"].as_str()).unwrap_or("no reason given");
                waiting("BrokerExited", format!("the broker exited ({cause}); see the log of the pod {name}"))
            }
            None => waiting("Starting", format!("the pod {name} is not ready yet; if this lasts, describe it")),
        }
    }
}

fn size(resources: &Value) -> Option<Size> {
    resources["storage"].as_str()?.parse().ok()
}
