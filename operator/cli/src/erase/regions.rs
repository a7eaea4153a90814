//! Reaches each region's control port as the operator does, but from outside: through `kubectl port-forward`, or
//! through the files of a running `up`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use geminga_api::config::DEFAULT_CONTROL_PORT;
use geminga_crds::{BrokerCluster, ObjectId};
use geminga_operator::credentials::Token;
use geminga_operator::local;
use geminga_operator::region::ControlClient;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Args;
use crate::status;

const KUBECTL_PATIENCE: Duration = Duration::from_secs(30);
const NO_KUBECTL: &str = "cannot run kubectl; install it, and put it on the PATH";

pub struct Region {
    pub name: String,
    pub control: ControlClient,
    _tunnel: Option<Child>,
}

pub async fn connect(args: &Args) -> anyhow::Result<Vec<Region>> {
    let items = match &args.data {
        Some(data) => local::read_status(data)?,
        None => status::from_kubernetes(args.context.clone(), None).await?,
    };
    let mut regions = Vec::new();
    for item in items.into_iter().filter(|item| item["kind"] == "BrokerCluster") {
        let cluster: BrokerCluster = serde_json::from_value(item).context("cannot read a BrokerCluster")?;
        let name = cluster.region().to_owned();
        // One that has no key was never started, as when it is outside the operator's broker namespaces.
        let has_run = cluster.status.as_ref().is_some_and(|status| status.public_key.is_some());
        let is_wanted = cluster.spec.federation == args.federation && args.region.as_ref().is_none_or(|it| *it == name);
        if !has_run || !is_wanted {
            continue;
        }
        ensure!(cluster.spec.brokers.replicas > 0, "region {name} is stopped; start it, or name another with --region");
        let (namespace, object) = (cluster.metadata.namespace, cluster.metadata.name.unwrap_or_default());
        let id = ObjectId { kind: "BrokerCluster".to_owned(), namespace, name: object };
        let (address, token, _tunnel) = match &args.data {
            Some(data) => local::read_control(data, &id).map(|(address, token)| (address, token, None))?,
            None => forward(args, &id).await.with_context(|| format!("cannot reach region {name}"))?,
        };
        regions.push(Region { name, control: ControlClient::new(&address, token)?, _tunnel });
    }
    ensure!(!regions.is_empty(), "no such region runs here; check --federation and --region against `geminga status`");
    Ok(regions)
}

async fn forward(args: &Args, cluster: &ObjectId) -> anyhow::Result<(String, Token, Option<Child>)> {
    let kubectl = || {
        let mut command = Command::new("kubectl");
        command.args(args.context.iter().map(|context| format!("--context={context}")));
        command.args(cluster.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    };
    let is_silent = |_| anyhow!("kubectl does not answer; check the context");
    let complaint = |stderr: &[u8]| String::from_utf8_lossy(stderr).trim().replace('\n', " ");

    let (secret, template) = (format!("{}-token", cluster.name), "--output=go-template={{.data.token | base64decode}}");
    let read = timeout(KUBECTL_PATIENCE, kubectl().args(["get", "secret", &secret, template]).output()).await;
    let read = read.map_err(is_silent)?.context(NO_KUBECTL)?;
    ensure!(read.status.success(), "{}; erasing needs the right to read that Secret", complaint(&read.stderr));
    let token = Token::parse(&String::from_utf8_lossy(&read.stdout)).with_context(|| format!("Secret {secret}"))?;

    let (service, port) = (format!("service/{}-control", cluster.name), format!(":{DEFAULT_CONTROL_PORT}"));
    let tunnel = kubectl().args(["port-forward", "--address=127.0.0.1", &service, &port]).spawn();
    let mut tunnel = tunnel.context(NO_KUBECTL)?;
    let mut lines = BufReader::new(tunnel.stdout.take().expect("it is piped")).lines();
    let first = timeout(KUBECTL_PATIENCE, lines.next_line()).await.map_err(is_silent)??;
    // "Forwarding from 127.0.0.1:41234 -> 6653"
    let Some(address) = first.iter().flat_map(|line| line.split(' ')).find(|word| word.starts_with("127.0.0.1:"))
    else {
        let ended = timeout(KUBECTL_PATIENCE, tunnel.wait_with_output()).await.map_err(is_silent)??;
        bail!("{}; erasing needs a running broker and the right to port-forward to it", complaint(&ended.stderr));
    };
    // It prints a line for each connection, and would die of a closed pipe.
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    Ok((address.to_owned(), token, Some(tunnel)))
}
