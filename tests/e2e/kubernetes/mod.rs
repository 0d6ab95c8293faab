//! Hearth beside real Kubernetes, and under its real clients.

mod definitions;
mod differential;
mod helm;
mod kubectl;
mod operators;
mod pods;
mod reference;
mod requests;
