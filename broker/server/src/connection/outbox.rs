//! What waits to be written to one connection. Anyone may add to it without waiting.
//!
//! It stays bounded because partitions stop delivering to a congested outbox, and its connection stops reading
//! requests when it is flooded.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use geminga_core::wire::{self, Reply};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

const CONGESTED_BYTES: usize = 2 << 20;
/// Smaller messages are copied, so that many go out in one write.
const SHARED_MESSAGE_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    /// Queued or being written.
    bytes: AtomicUsize,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    is_closed: bool,
    waiting_for_room: Vec<Arc<Notify>>,
}

impl Outbox {
    pub fn send(&self, reply: &impl Reply) {
        self.send_with(reply, &Bytes::new());
    }

    pub fn send_with(&self, reply: &impl Reply, message: &Bytes) {
        let queue = &mut *self.queue.lock();
        if queue.is_closed {
            return;
        }
        let before = queue.tail.len();
        wire::encode(reply, message.len(), &mut queue.tail);
        self.bytes.fetch_add(queue.tail.len() - before + message.len(), Relaxed);
        if message.len() >= SHARED_MESSAGE_BYTES {
            queue.chunks.extend([queue.tail.split().freeze(), message.clone()]);
        } else {
            queue.tail.extend_from_slice(message);
            if queue.tail.len() >= CHUNK_BYTES {
                queue.chunks.push_back(std::mem::take(&mut queue.tail).freeze());
            }
        }
        if before == 0 {
            self.filled.notify_one();
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// If it is, `waiter` is notified when there is room again.
    pub fn is_congested(&self, waiter: &Arc<Notify>) -> bool {
        if self.bytes() < CONGESTED_BYTES {
            return false;
        }
        // Asked again under the lock, so that the writer cannot drain it unseen.
        let mut queue = self.queue.lock();
        let is_congested = self.bytes() >= CONGESTED_BYTES;
        if is_congested && !queue.waiting_for_room.iter().any(|known| Arc::ptr_eq(known, waiter)) {
            queue.waiting_for_room.push(waiter.clone());
        }
        is_congested
    }

    /// Takes nothing more, and lets [`Self::write_to`] end once the rest is written.
    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.filled.notify_one();
    }

    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            let (chunk, is_closed) = {
                let mut queue = self.queue.lock();
                if self.bytes() <= CONGESTED_BYTES / 2 {
                    queue.waiting_for_room.drain(..).for_each(|waiter| waiter.notify_one());
                }
                let chunk = queue.chunks.pop_front().unwrap_or_else(|| std::mem::take(&mut queue.tail).freeze());
                (chunk, queue.is_closed)
            };
            if !chunk.is_empty() {
                socket.write_all(&chunk).await?;
                self.bytes.fetch_sub(chunk.len(), Relaxed);
            } else if is_closed {
                return socket.shutdown().await;
            } else {
                socket.flush().await?;
                self.filled.notified().await;
            }
        }
    }
}
