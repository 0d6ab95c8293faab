//! The tools, as a model is told of them.

use std::sync::Arc;

use anyhow::Result;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};
use tokio_util::sync::CancellationToken;

use crate::commands::{Check, Report, Run};
use crate::files::{Read, Write};
use crate::sandboxes::{Create, Named, Preview, Sandboxes};

const INSTRUCTIONS: &str = "A sandbox is an isolated Linux machine. Create one, pass its name to the other tools, and delete it when \
    the work is done. Its files and processes last from one call to the next, but each command gets a new shell.";

#[derive(Clone)]
pub struct Tools(pub Arc<Sandboxes>);

/// A failure is a result, so that the model reads it.
fn answer(result: Result<String>) -> CallToolResult {
    report(result.map(|text| Report { text, has_failed: false }))
}

fn report(result: Result<Report>) -> CallToolResult {
    match result {
        Ok(Report { text, has_failed: false }) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Ok(Report { text, has_failed: true }) => CallToolResult::error(vec![ContentBlock::text(text)]),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
    }
}

#[tool_router]
impl Tools {
    /// Creates a sandbox, and gives its name once it is ready.
    #[tool(annotations(destructive_hint = false))]
    async fn create_sandbox(&self, Parameters(request): Parameters<Create>) -> CallToolResult {
        answer(self.0.create(request).await)
    }

    /// Lists the sandboxes.
    #[tool(annotations(read_only_hint = true))]
    async fn list_sandboxes(&self) -> CallToolResult {
        answer(self.0.list().await)
    }

    /// Runs a shell command, and gives its output and exit code. Long output is cut to its start and end.
    #[tool]
    async fn run_command(
        &self,
        Parameters(request): Parameters<Run>,
        cancelled: CancellationToken,
    ) -> CallToolResult {
        report(self.0.run(request, cancelled).await)
    }

    /// Gives the output so far of a command in the background. It can also wait for it, or kill it.
    #[tool]
    async fn check_command(&self, Parameters(request): Parameters<Check>) -> CallToolResult {
        report(self.0.check(request).await)
    }

    /// Reads a text file, or lists a folder. A long file is cut to its start and end.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(request): Parameters<Read>) -> CallToolResult {
        answer(self.0.read(request).await)
    }

    /// Writes a text file, in place of any that is there.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(request): Parameters<Write>) -> CallToolResult {
        answer(self.0.write(request).await)
    }

    /// Gives a private link at which a person can open a web server that runs in the sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn preview_url(&self, Parameters(request): Parameters<Preview>) -> CallToolResult {
        answer(self.0.preview(request).await)
    }

    /// Saves a sandbox as it is now. `create_sandbox` can start others from that.
    #[tool(annotations(destructive_hint = false))]
    async fn snapshot_sandbox(&self, Parameters(request): Parameters<Named>) -> CallToolResult {
        answer(self.0.snapshot(&request.sandbox).await)
    }

    /// Makes a copy of a sandbox, with its files. The copy of a MicroVM has its running processes too.
    #[tool(annotations(destructive_hint = false))]
    async fn fork_sandbox(&self, Parameters(request): Parameters<Named>) -> CallToolResult {
        answer(self.0.fork(&request.sandbox).await)
    }

    /// Deletes a sandbox, with all its files.
    #[tool(annotations(destructive_hint = true))]
    async fn delete_sandbox(&self, Parameters(request): Parameters<Named>) -> CallToolResult {
        answer(self.0.delete(&request.sandbox).await)
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hearth", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}
