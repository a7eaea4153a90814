//! The commands, run as a user runs them.

mod broker;
mod check;
mod client;
mod command;
mod site;
mod status;
mod two_regions;
mod up;
