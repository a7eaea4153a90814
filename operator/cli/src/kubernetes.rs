//! Reaches Kubernetes as the user, for the commands that can also ask a running `geminga up`.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use kube::Client;
use kube::config::{Config, KubeConfigOptions};
use kube::core::Status;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
pub const OR_DATA: &str = "for a running `geminga up`, pass its --data (by default .geminga)";

pub struct Kubernetes {
    pub client: Client,
    pub server: String,
}

impl Kubernetes {
    pub async fn connect(context: Option<String>) -> anyhow::Result<Self> {
        let config = match context {
            None => Config::infer()
                .await
                .map_err(|_| anyhow!("found no usable Kubernetes context; set KUBECONFIG, or {OR_DATA}"))?,
            Some(_) => Config::from_kubeconfig(&KubeConfigOptions { context, ..KubeConfigOptions::default() })
                .await
                .map_err(|error| anyhow!("{error}; see `kubectl config get-contexts`"))?,
        };
        let server = config.cluster_url.to_string();
        Ok(Self { client: Client::try_from(config).context("cannot use the Kubernetes context")?, server })
    }

    /// The inner error is the API server's refusal, for which only the caller knows the remedy.
    pub async fn ask<T>(&self, call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<Result<T, Box<Status>>> {
        let server = &self.server;
        match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
            Ok(Ok(answer)) => Ok(Ok(answer)),
            Ok(Err(kube::Error::Api(status))) => Ok(Err(status)),
            Ok(Err(other)) => {
                let cause = anyhow::Error::new(other).root_cause().to_string();
                bail!("cannot reach Kubernetes at {server}: {cause}; check the context, or {OR_DATA}")
            }
            Err(_) => bail!("Kubernetes at {server} does not answer; check the context, or {OR_DATA}"),
        }
    }
}
