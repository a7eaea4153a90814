//! The commands, run as a user runs them.

mod check;
mod command;
mod status;
