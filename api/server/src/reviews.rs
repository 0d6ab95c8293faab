//! What webhooks have said about one request.
//!
//! A write is planned without waiting. When the plan needs an answer that is not here, it leaves its question here and gives up.
//! The question is then asked, and the write is planned again.

use std::collections::HashMap;

use hearth_types::kubernetes::webhook::ClientConfig;
use serde_json::Value;

/// Which webhook is asked, in which round, and about which version of which object.
pub type Topic = String;

pub struct Question {
    pub topic: Topic,
    pub client_config: ClientConfig,
    pub timeout_seconds: u64,
    /// Those of the review.
    pub api_version: &'static str,
    pub kind: &'static str,
    /// Its `request`.
    pub request: Value,
}

#[derive(Default)]
pub struct Reviews {
    pub open: Option<Question>,
    /// The `response` of each review, or why there is none.
    pub answers: HashMap<Topic, Result<Value, String>>,
}
