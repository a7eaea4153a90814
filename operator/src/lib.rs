//! Geminga's planning, Kubernetes controllers and local runner.
