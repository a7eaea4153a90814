//! One connection's two tasks, and the routing of what the broker sends to whoever awaits it.
//!
//! A waiter learns that the connection is gone when its channel closes.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;
use magnetar_proto::pb;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::client::{Error, MessageId};
use crate::consumer::Delivery;
use crate::frame::Frame;

pub struct Connection {
    pub routes: SharedRoutes,
    pub is_reading: watch::Sender<bool>,
    /// Commands that nothing awaits, starting with the answer to Connect.
    pub strays: tokio::sync::Mutex<UnboundedReceiver<Box<pb::BaseCommand>>>,
    outgoing: UnboundedSender<Vec<u8>>,
    next_id: AtomicU64,
    tasks: Mutex<JoinSet<()>>,
}

impl Connection {
    pub fn open(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, mut writer) = tokio::io::split(stream);
        let (outgoing, mut queue) = unbounded_channel::<Vec<u8>>();
        let (stray_sender, strays) = unbounded_channel();
        let (is_reading, gate) = watch::channel(true);
        let routes = Routes { strays: Some(stray_sender), ..Routes::default() };
        let routes = SharedRoutes(Arc::new(Mutex::new(routes)));

        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            while let Some(bytes) = queue.recv().await {
                if writer.write_all(&bytes).await.is_err() || writer.flush().await.is_err() {
                    break;
                }
            }
        });
        let (shared, pongs) = (routes.clone(), outgoing.clone());
        tasks.spawn(async move {
            let fault = read(reader, gate, &shared, pongs).await.err();
            *shared.lock() = Routes { fault, ..Routes::default() };
        });
        Self { routes, is_reading, strays: strays.into(), outgoing, next_id: 1.into(), tasks: tasks.into() }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn write(&self, bytes: Vec<u8>) {
        _ = self.outgoing.send(bytes);
    }

    pub fn close(&self) {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner).abort_all();
        *self.routes.lock() = Routes::default();
    }
}

#[derive(Clone)]
pub struct SharedRoutes(Arc<Mutex<Routes>>);

impl SharedRoutes {
    pub fn lock(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `add` unless the connection is gone, in which case dropping it closes the channels that it holds.
    pub fn register(&self, add: impl FnOnce(&mut Routes)) {
        let mut routes = self.lock();
        if routes.strays.is_some() {
            add(&mut routes);
        }
    }

    /// Why a channel closed. A panic in the reading task would not fail the test, so it is raised here.
    pub fn loss(&self) -> Error {
        let fault = self.lock().fault.clone();
        fault.map_or(Error::Disconnected, |fault| panic!("the broker broke the protocol: {fault}"))
    }
}

#[derive(Default)]
pub struct Routes {
    pub requests: HashMap<u64, UnboundedSender<Result<Box<pb::BaseCommand>, Error>>>,
    pub producers: HashMap<u64, ProducerRoute>,
    pub consumers: HashMap<u64, ConsumerRoute>,
    pub pings: VecDeque<oneshot::Sender<()>>,
    /// `None` once the connection is gone.
    strays: Option<UnboundedSender<Box<pb::BaseCommand>>>,
    fault: Option<String>,
}

pub struct ProducerRoute {
    /// Sequence ids that await a receipt, oldest first.
    pub pending: VecDeque<(u64, oneshot::Sender<Result<MessageId, Error>>)>,
    pub is_closed: watch::Sender<bool>,
}

pub struct ConsumerRoute {
    pub deliveries: UnboundedSender<Result<Delivery, Error>>,
    pub active_changes: UnboundedSender<bool>,
}

async fn read(
    mut stream: impl AsyncRead + Unpin,
    mut is_reading: watch::Receiver<bool>,
    routes: &SharedRoutes,
    outgoing: UnboundedSender<Vec<u8>>,
) -> Result<(), String> {
    let mut buffer = BytesMut::new();
    while is_reading.wait_for(|is_reading| *is_reading).await.is_ok() {
        buffer.reserve(64 << 10);
        tokio::select! {
            biased;
            _ = is_reading.changed() => continue,
            read = stream.read_buf(&mut buffer) => if !matches!(read, Ok(1..)) { break },
        }
        while let Some(frame) = Frame::decode(&mut buffer)? {
            if frame.command.ping.is_some() {
                _ = outgoing.send(Frame::new(pb::CommandPong {}).encode());
                continue;
            }
            let mut routes = routes.lock();
            if let (false, Some(strays)) = (routes.deliver(&frame)?, routes.strays.as_ref()) {
                _ = strays.send(frame.command);
            }
        }
    }
    Ok(())
}

impl Routes {
    /// Whether anything awaited the frame.
    fn deliver(&mut self, frame: &Frame) -> Result<bool, String> {
        let command = &*frame.command;
        let taken = if let Some(receipt) = &command.send_receipt {
            let id = receipt.message_id.as_ref().ok_or("a receipt has no message id")?;
            let oldest = self.producers.get_mut(&receipt.producer_id).and_then(|route| route.pending.pop_front());
            match oldest {
                Some((due, _)) if due != receipt.sequence_id => {
                    return Err(format!("the receipt for {} came when that for {due} was due", receipt.sequence_id));
                }
                oldest => oldest.map(|(_, waiter)| _ = waiter.send(Ok(id.into()))),
            }
        } else if let Some(error) = &command.send_error {
            self.producers.get_mut(&error.producer_id).and_then(|route| {
                // A batch may be named by its highest sequence id, and clients then fail their oldest send.
                let index = route.pending.iter().position(|(id, _)| *id == error.sequence_id).unwrap_or(0);
                _ = route.pending.remove(index)?.1.send(Err(Error::refused(error.error, &error.message)));
                Some(())
            })
        } else if let Some(close) = &command.close_producer {
            self.producers.get_mut(&close.producer_id).map(|route| {
                route.is_closed.send_replace(true);
                route.pending.drain(..).for_each(|(_, waiter)| _ = waiter.send(Err(Error::Closed)));
            })
        } else if let Some(message) = &command.message {
            let delivery = Delivery::new(message, frame.payload.clone().ok_or("a Message has no payload")?)?;
            self.tell_consumer(message.consumer_id, Ok(delivery))
        } else if let Some(close) = &command.close_consumer {
            self.tell_consumer(close.consumer_id, Err(Error::Closed))
        } else if let Some(end) = &command.reached_end_of_topic {
            self.tell_consumer(end.consumer_id, Err(Error::EndOfTopic))
        } else if let Some(change) = &command.active_consumer_change {
            self.consumers.get(&change.consumer_id).map(|route| _ = route.active_changes.send(change.is_active()))
        } else if command.pong.is_some() {
            self.pings.pop_front().map(|waiter| _ = waiter.send(()))
        } else {
            request_id(command).and_then(|id| {
                // A producer that waits for exclusive access is answered twice.
                let more_follow = command.producer_success.as_ref().is_some_and(|success| !success.producer_ready());
                let waiter = if more_follow { self.requests.get(&id).cloned() } else { self.requests.remove(&id) };
                _ = waiter?.send(refusal(command).map_or_else(|| Ok(frame.command.clone()), Err));
                Some(())
            })
        };
        Ok(taken.is_some())
    }

    fn tell_consumer(&self, id: u64, news: Result<Delivery, Error>) -> Option<()> {
        self.consumers.get(&id).map(|route| _ = route.deliveries.send(news))
    }
}

/// The id of a request, or of the request that a reply answers.
pub fn request_id(command: &pb::BaseCommand) -> Option<u64> {
    macro_rules! first_of {
        ($($field:ident)*) => { None$(.or(command.$field.as_ref().and_then(|inner| inner.request_id.into())))* };
    }
    first_of!(
        success error producer producer_success subscribe unsubscribe close_producer close_consumer seek
        ack ack_response lookup_topic lookup_topic_response partition_metadata partition_metadata_response
        get_last_message_id get_last_message_id_response get_topics_of_namespace get_topics_of_namespace_response
        get_schema get_schema_response get_or_create_schema get_or_create_schema_response
        consumer_stats consumer_stats_response new_txn new_txn_response
        tc_client_connect_request tc_client_connect_response watch_topic_list watch_topic_list_success
    )
}

/// The error in a reply. Each kind of reply has its own place for one.
pub fn refusal(command: &pb::BaseCommand) -> Option<Error> {
    macro_rules! first_of {
        ($code:ident, $message:ident: $($field:ident)*) => {
            None$(.or_else(|| {
                let inner = command.$field.as_ref()?;
                Some(Error::refused(inner.$code?, inner.$message()))
            }))*
        };
    }
    let plain = command.error.as_ref().map(|error| Error::refused(error.error, &error.message));
    plain
        .or(first_of!(error, message:
            ack_response lookup_topic_response partition_metadata_response new_txn_response tc_client_connect_response))
        .or(first_of!(error_code, error_message:
            get_schema_response get_or_create_schema_response consumer_stats_response))
}
