//! E2B's clients, pointed at a cluster.

use std::process::Command;

use super::{Cluster, binary};

impl Cluster {
    /// A program of `hack/lib.sh`'s `need_sdks`, with the variables of `hearth e2b env`.
    pub fn sdk(&self, tool: &str, program: &str) -> Command {
        let tools = std::env::var("HEARTH_TEST_SDKS").expect("hack/test installs the SDKs, and says where");
        let mut command = Command::new("sh");
        command.args([
            "-ec",
            r#"variables=$("$HEARTH_BINARY" e2b env); eval "$variables"; exec "$@""#,
            "sh",
            program,
        ]);
        command.env("PATH", format!("{tools}/{tool}/bin:{}", std::env::var("PATH").unwrap()));
        command.env("HEARTH_BINARY", binary().get_program()).env("HEARTH_TEST_IMAGE", &self.image);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.data.with_file_name("kubectl"));
        command
    }
}
