//! A frame-level Pulsar client and other aids for Geminga's tests.
