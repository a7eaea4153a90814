//! Replication between real broker processes, with a proxy that can break each direction.

mod access;
mod delivery;
mod fixture;
mod stores;
mod topics;
