//! The Geminga broker's sockets and tasks.
