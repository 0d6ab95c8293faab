//! Who may do what.

mod credentials;
mod nodes;
mod roles;
mod routes;
