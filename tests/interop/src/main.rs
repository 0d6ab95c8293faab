//! Takes the URL of a machine's `guest` subresource and a token, and panics unless the client works there.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use microvms_core::Error;
use microvms_core::prelude::SessionBuilderExt;
use microvms_core::session::http::{HttpBackend, HttpRequest, HttpResponse, OpenStream, ReqwestBackend};
use microvms_core::session::{ExecEvent, Session};
use microvms_protocol::exec::StartRequest;

const PATIENCE: Duration = Duration::from_secs(60);

/// The client asks for `/v1/health` with no token, also before an upload, and the API server lets nobody in without.
struct AlwaysWithToken(ReqwestBackend, String);

impl HttpBackend for AlwaysWithToken {
    fn send(&self, mut request: HttpRequest) -> BoxFuture<'_, Result<HttpResponse, Error>> {
        if request.header("authorization").is_none() {
            request.headers.push(("authorization".into(), format!("Bearer {}", self.1)));
        }
        self.0.send(request)
    }

    fn open_stream(&self, request: HttpRequest, idle: Duration) -> BoxFuture<'_, Result<OpenStream, Error>> {
        self.0.open_stream(request, idle)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let backend = AlwaysWithToken(ReqwestBackend::new(&arguments[1], PATIENCE)?, arguments[2].clone());
    let session = Session::builder(&arguments[1], &arguments[2]).with_backend(Arc::new(backend)).build()?;
    assert!(session.health().await?.bootstrapped);

    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    session.upload_file("/work/data", &bytes, Some("0600")).await?;
    assert!(session.download_file("/work/data").await? == bytes);
    assert!(!session.file_exists("/work/absent").await?);
    session.upload_tar("/copy", &session.download_tar("/work").await?).await?;

    let script = |id: &str, script: &str| StartRequest::new(id, vec![script.into()]).with_shell(true);
    let result =
        session.run_sync(script("sync", "stat -c '%a %s' /copy/data; echo no >&2; exit 3"), PATIENCE).await?;
    assert_eq!((result.exit_code(), result.stdout(), result.stderr()), (Some(3), "600 1048576\n", "no\n"));

    let exec = session.run(script("stream", "read count; seq $count").with_stdin(true)).await?;
    exec.write_stdin(b"100000\n", true).await?;
    let mut printed = Vec::new();
    let mut exit_code = None;
    for event in exec.stream().try_collect::<Vec<_>>().await? {
        match event {
            ExecEvent::Output { data, .. } => printed.extend(data),
            ExecEvent::Exit(exit) => exit_code = exit.exit_code,
            gap => panic!("{gap:?}"),
        }
    }
    assert!(printed == (1..=100_000).map(|number| format!("{number}\n")).collect::<String>().as_bytes());
    assert_eq!(exit_code, Some(0));
    println!("it all works");
    Ok(())
}
