//! The listening end of a link: finds out who is calling, and gives each channel a task of its own.
//!
//! A caller that breaks the protocol loses its connection, and nothing else happens.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_core::link::check_hello;
use geminga_core::link::frame::{Frame, MAX_CHANNELS, MAX_TRANSFERS, WINDOW_BYTES};
use tokio::net::TcpStream;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::intake::Intake;
use super::tls::{self, Tls};
use super::wire::{self, Break, Outbox, Reader, SILENCE, Writer};
use super::{Terms, hello};
use crate::region::Region;

pub async fn serve(region: Arc<Region>, tls: Arc<Tls>, stream: TcpStream) {
    let caller = stream.peer_addr().ok();
    let session = async {
        let (terms, reader, writer) =
            timeout(SILENCE, greet(&region, &tls, stream)).await.map_err(|_| Break::Silent)??;
        let (terms, (outbox, writing)) = (Arc::new(terms), writer.into_outbox());
        let replaced = region.links.to(&terms.peer.name).replace_inbound();
        tokio::select! {
            biased;
            () = terms.lapsed(&region, |_| false) => Ok(()),
            () = replaced.cancelled() => Ok(()),
            cause = writing => Err(cause),
            ended = route(&region, &terms, reader, outbox) => ended,
        }
    };
    // The sender reports a link's trouble, and anyone at all may reach this port.
    if let Some(Err(cause)) = region.stopping.run_until_cancelled(session).await {
        tracing::debug!(?caller, ?cause, "a connection to the peer port ended");
    }
}

async fn greet(region: &Region, tls: &Tls, stream: TcpStream) -> Result<(Terms, Reader, Writer), Break> {
    let (record, here) = (region.directory.region().borrow().clone(), &region.config.region);
    let (stream, key) = tls.accept(stream, record.peers()).await?;
    let (mut reader, mut writer) = wire::split(stream);
    writer.greet(Frame::Hello(hello(region, &record))).await?;
    let Frame::Hello(theirs) = reader.greeting().await? else { return Err(Break::Garbled) };
    let peer = record.peer(&theirs.region).filter(|peer| tls::holds(peer, &key)).ok_or_else(|| {
        format!("the Federation in {here} lists this key under another region; give each region its own key")
    });
    match peer.and_then(|peer| check_hello(&theirs, peer, here).map(|()| peer.clone())) {
        Ok(peer) => {
            writer.greet(Frame::Accepted(())).await?;
            let terms = Terms { own_id: record.id(), own_store: record.store_id, peer, peer_store: theirs.store, key };
            Ok((terms, reader, writer))
        }
        Err(why) => writer.greet(Frame::Refused(why.clone())).await.and(Err(Break::Refused(why))),
    }
}

async fn route(region: &Arc<Region>, terms: &Arc<Terms>, mut reader: Reader, outbox: Outbox) -> Result<(), Break> {
    let window = Arc::new(Semaphore::new(WINDOW_BYTES));
    // A channel's task may outlive its Close by a write or two.
    let tasks = Arc::new(Semaphore::new(2 * MAX_CHANNELS));
    let mut channels = HashMap::new();
    loop {
        match reader.next().await? {
            (_, Frame::Ping(())) => {}
            (channel, Frame::Open(open)) if channels.len() < MAX_CHANNELS && !channels.contains_key(&channel) => {
                let slot = tasks.clone().acquire_owned().await.map_err(|_| Break::Closed)?;
                let (queue, transfers) = mpsc::channel(MAX_TRANSFERS);
                channels.insert(channel, queue);
                let intake = Intake { region: region.clone(), terms: terms.clone(), outbox: outbox.clone(), channel };
                // Nothing cancels it, since it may be changing the directory.
                region.tasks.spawn(async move { (intake.run(open, transfers).await, slot) });
            }
            (channel, Frame::Transfer(transfer)) => {
                let queue = channels.get(&channel).ok_or(Break::Garbled)?;
                let share = window.clone().acquire_many_owned(transfer.weight()).await.map_err(|_| Break::Closed)?;
                // A closed queue belongs to a channel that was refused, which the sender has yet to hear.
                if let Err(TrySendError::Full(_)) = queue.try_send((transfer, share)) {
                    return Err(Break::Garbled);
                }
            }
            (channel, Frame::Close(())) => _ = channels.remove(&channel),
            _ => return Err(Break::Garbled),
        }
    }
}
