//! Geminga's Kubernetes resource types, defaults and validation.
