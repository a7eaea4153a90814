//! A benchmark: what one tenant's misbehaviour does to the latency of another's sends. It prints, and judges nothing
//! but that every send succeeds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures::future::join_all;
use geminga_api::policies::Rate;
use geminga_api::spec::{NamespaceSpec, Quota, TenantSpec};
use geminga_testkit::{BrokerProcess, Client, Producer};

use crate::GEMINGA;

const SENDS: usize = 2000;
const NOISY: &str = "noisy/space/topic";

/// Of one send at a time, 200 a second.
async fn p99(producer: &Producer) -> Duration {
    let (mut ticks, mut times) = (tokio::time::interval(Duration::from_millis(5)), Vec::new());
    for _ in 0..SENDS {
        ticks.tick().await;
        let started = Instant::now();
        producer.send([0; 1000]).await.unwrap();
        times.push(started.elapsed());
    }
    times.sort();
    times[SENDS * 99 / 100]
}

/// Keeps 1,000 sends in flight, as Pulsar's clients do, and reconnects when it is closed.
async fn flood(client: Client) {
    while let Ok(producer) = client.producer_with(NOISY, |_| {}).await {
        let mut window: VecDeque<_> = (0..1000).map(|_| producer.send([0; 1000])).collect();
        while window.pop_front().unwrap().await.is_ok() {
            window.push_back(producer.send([0; 1000]));
        }
    }
}

/// Opens 4,000 connections in eight seconds, tries a producer on each, and keeps them all open.
async fn swarm(address: std::net::SocketAddr) {
    let (mut ticks, mut kept) = (tokio::time::interval(Duration::from_millis(2)), Vec::new());
    for _ in 0..4000 {
        ticks.tick().await;
        let client = Client::connect(address).await;
        kept.push((client.producer_with(NOISY, |_| {}).await, client));
    }
    std::future::pending().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn a_noisy_tenant_and_its_neighbours_latency() {
    let broker = BrokerProcess::new(GEMINGA).with_control().start().await;
    let publish = Rate { bytes_per_second: Some(1 << 20), messages_per_second: None };
    for (tenant, quota) in
        [("quiet", Quota::default()), ("noisy", Quota { publish, connections: Some(100), ..Default::default() })]
    {
        broker.control().tenant(tenant, TenantSpec { quota, ..Default::default() }).await;
        broker.control().namespace(&format!("{tenant}/space"), NamespaceSpec::default()).await;
    }
    let producer = broker.client().await.producer("quiet/space/topic").await;
    println!("p99 when quiet: {:?}", p99(&producer).await);

    let floods = join_all((0..4).map(|_| broker.client())).await.into_iter().map(|client| tokio::spawn(flood(client)));
    let floods: Vec<_> = floods.collect();
    println!("p99 during a flood: {:?}", p99(&producer).await);
    assert!(floods.iter().all(|flood| !flood.is_finished()));
    floods.iter().for_each(|flood| flood.abort());

    let swarm = tokio::spawn(swarm(broker.address));
    println!("p99 during a swarm of connections: {:?}", p99(&producer).await);
    assert!(!swarm.is_finished(), "raise the limit on open files above 4,100");
    swarm.abort();
}
