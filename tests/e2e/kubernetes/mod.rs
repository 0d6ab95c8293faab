//! Hearth beside real Kubernetes, and under its real clients.

mod differential;
mod helm;
mod kubectl;
mod pods;
mod reference;
mod requests;
