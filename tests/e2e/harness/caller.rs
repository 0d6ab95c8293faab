//! Requests over a connection that is kept, for tests that send too many to start curl for each.

use std::path::Path;
use std::time::Duration;

use http::{Request, header};
use kube::client::Body;
use serde_json::Value;
use tokio::runtime::Runtime;

pub struct Caller {
    client: kube::Client,
    runtime: Runtime,
}

impl Caller {
    pub fn new(kubeconfig: &Path) -> Self {
        Self::changed(kubeconfig, |_| {})
    }

    /// At the same server, with this token or with nothing.
    pub fn with_token(kubeconfig: &Path, token: Option<&str>) -> Self {
        Self::changed(kubeconfig, |config| {
            config.auth_info = kube::config::AuthInfo { token: token.map(Into::into), ..Default::default() }
        })
    }

    fn changed(kubeconfig: &Path, change: impl FnOnce(&mut kube::Config)) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let client = runtime.block_on(async {
            let kubeconfig = kube::config::Kubeconfig::read_from(kubeconfig).expect("the kubeconfig");
            let others = hearth_client::servers::listed_in(&kubeconfig);
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
                .await
                .expect("a cluster in it");
            change(&mut config);
            hearth_client::Client::over(
                hearth_client::servers::Servers::new(config, &others).expect("a client"),
            )
            .kube()
        });
        Self { client, runtime }
    }

    /// `None` if no whole answer came.
    pub fn exchange(&self, request: http::request::Builder, body: Vec<u8>) -> Option<(u16, Vec<u8>)> {
        let answer = async {
            let response = self.client.send(request.body(Body::from(body)).expect("a request")).await.ok()?;
            Some((response.status().as_u16(), response.into_body().collect_bytes().await.ok()?.into()))
        };
        self.runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(60), answer).await.expect("an answer in time")
        })
    }

    /// `media_type` is what follows `application/`.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: impl ToString,
    ) -> Option<(u16, Value)> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, format!("application/{media_type}"));
        let (code, bytes) = self.exchange(request, body.to_string().into())?;
        Some((code, serde_json::from_slice(&bytes).unwrap_or_default()))
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, media_type: &str, body: impl ToString) -> (u16, Value) {
        self.try_send(method, path, media_type, body).expect("an answer")
    }

    /// The events that came whole, also if the connection then broke.
    pub fn watch(&self, path: &str) -> Vec<Value> {
        let text = self.runtime.block_on(async {
            let mut text = Vec::new();
            if let Ok(stream) =
                self.client.request_stream(Request::get(path).body(Vec::new()).expect("a request")).await
            {
                let _ = futures::AsyncReadExt::read_to_end(&mut Box::pin(stream), &mut text).await;
            }
            text
        });
        serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok).collect()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, Value) {
        self.send("GET", path, "json", "")
    }
}
