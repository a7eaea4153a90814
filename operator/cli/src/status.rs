//! `geminga status`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use geminga_operator::local::{self, table};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::config::{Config, KubeConfigOptions};
use serde_json::{Value, json};

use crate::print;

const PAGE_ITEMS: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const OR_DATA: &str = "for a running `geminga up`, pass its --data (by default .geminga)";

#[derive(clap::Args)]
pub struct Args {
    /// Ask the `geminga up` that runs on this folder, instead of Kubernetes
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    context: Option<String>,
    /// Show only the objects in this Kubernetes namespace, which needs no cluster-wide rights
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// `json` is {"items": [objects with status]}
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut items = match &args.data {
        Some(data) => local::read_status(data)?,
        None => from_kubernetes(args.context, args.namespace.as_deref()).await?,
    };
    if let Some(namespace) = args.namespace {
        items.retain(|item| item["metadata"]["namespace"] == namespace);
    }
    let text = match args.output {
        Format::Json => format!("{:#}\n", json!({"items": items})),
        Format::Table if items.is_empty() => "There are no Geminga objects.\n".to_owned(),
        Format::Table => table::render(&items, usize::MAX),
    };
    print(text).map(drop)
}

async fn from_kubernetes(context: Option<String>, namespace: Option<&str>) -> anyhow::Result<Vec<Value>> {
    let config = match context {
        None => Config::infer()
            .await
            .map_err(|_| anyhow!("found no usable Kubernetes context; set KUBECONFIG, or {OR_DATA}"))?,
        Some(_) => Config::from_kubeconfig(&KubeConfigOptions { context, ..KubeConfigOptions::default() })
            .await
            .map_err(|error| anyhow!("{error}; see `kubectl config get-contexts`"))?,
    };
    let server = config.cluster_url.to_string();
    let client = kube::Client::try_from(config).context("cannot use the Kubernetes context")?;

    let mut items = Vec::new();
    for definition in geminga_crds::definitions() {
        let spec = definition.spec;
        let kind = GroupVersionKind::gvk(&spec.group, &spec.versions[0].name, &spec.names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
        let api: Api<DynamicObject> = match namespace {
            None => Api::all_with(client.clone(), &resource),
            Some(namespace) if spec.scope == "Namespaced" => Api::namespaced_with(client.clone(), namespace, &resource),
            Some(_) => continue,
        };
        let mut params = ListParams::default().limit(PAGE_ITEMS);
        loop {
            let answer = tokio::time::timeout(REQUEST_TIMEOUT, api.list(&params)).await;
            let page = answer
                .map_err(|_| anyhow!("Kubernetes at {server} does not answer; check the context, or {OR_DATA}"))?
                .map_err(|error| explain(error, &server))?;
            items.extend(page.items.into_iter().map(|mut object| {
                object.metadata.managed_fields = None;
                json!(object)
            }));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(items)
}

fn explain(error: kube::Error, server: &str) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 404 => {
            anyhow!("Kubernetes at {server} lacks Geminga's CRDs; install the Helm chart, or {OR_DATA}")
        }
        kube::Error::Api(status) if status.code == 403 => {
            anyhow!("{}; pass a --namespace that you may read, or ask for the right", status.message)
        }
        kube::Error::Api(status) => anyhow!("Kubernetes at {server} refused: {}; check the context", status.message),
        other => {
            let cause = anyhow::Error::new(other).root_cause().to_string();
            anyhow!("cannot reach Kubernetes at {server}: {cause}; check the context, or {OR_DATA}")
        }
    }
}
