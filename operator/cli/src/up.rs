//! `geminga up`

use std::path::PathBuf;

use anyhow::Context;
use clap::value_parser;
use geminga_api::config::{DEFAULT_HTTP_PORT, DEFAULT_PORT};
use geminga_operator::local::{self, Options, Ports};

use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    /// Manifest files or folders, which are watched for edits. `-` is standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The folder for every region's messages and keys
    #[arg(long, value_name = "DIR", default_value = ".geminga")]
    data: PathBuf,
    /// The Pulsar port of the region with id 1. Each further id adds 10
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// The HTTP port of the region with id 1. Each further id adds 10
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_HTTP_PORT, value_parser = value_parser!(u16).range(1..))]
    http_port: u16,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let options = Options {
        paths: args.paths,
        data: args.data,
        ports: Ports { pulsar: args.port, http: args.http_port },
        program: std::env::current_exe().context("cannot find this program's file, to run brokers from it")?,
        command: std::env::args_os().next().map_or("geminga".to_owned(), |name| name.to_string_lossy().into_owned()),
    };
    Ok(local::up(options, signals::shutdown()?).await?)
}
