//! The Geminga broker's decisions, with no I/O.
