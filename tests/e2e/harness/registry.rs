//! A real OCI registry on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{Daemon, free_port, output, run, scratch};
use serde_json::{Value, json};

pub struct Registry {
    pub address: String,
    storage: PathBuf,
    login: Option<&'static str>,
    _process: Daemon,
}

impl Registry {
    /// With a `USER:PASSWORD`, it lets nobody else in.
    pub fn start(login: Option<&'static str>) -> Self {
        let folder = scratch("registry");
        let address = format!("127.0.0.1:{}", free_port());
        let mut config = json!({
            "version": 0.1,
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": folder}},
            "http": {"addr": address},
        });
        if let Some((user, password)) = login.and_then(|login| login.split_once(':')) {
            fs::write(folder.join("users"), run(&["htpasswd", "-nbB", user, password]))
                .expect("a scratch file");
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": folder.join("users")}});
        }
        fs::write(folder.join("config.yaml"), config.to_string()).expect("a scratch file");
        Self { _process: serve(&folder, &address), address, storage: folder, login }
    }

    /// The same images at the same address, in the network of the calling thread.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn serve_here(&self) -> Daemon {
        serve(&self.storage, &self.address)
    }

    /// Pushes one of the images of `hack/build-images` with skopeo, and returns its reference.
    pub fn push_built(&self, name: &str) -> String {
        let layout = std::env::var("HEARTH_TEST_IMAGES")
            .expect("hack/test builds the images, and says where they are");
        let reference = format!("{}/{name}:1", self.address);
        let mut skopeo = Command::new("skopeo");
        skopeo.args(["--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false"]);
        skopeo.args(self.login.map(|login| format!("--dest-creds={login}")));
        output(skopeo.arg(format!("oci:{layout}:{name}")).arg(format!("docker://{reference}")))
            .expect("the push");
        reference
    }

    /// Pushes an image of these tar archives, each compressed with the named program. Returns its descriptor.
    pub fn push_layers(&self, name: &str, tag: &str, architecture: &str, layers: &[(&[u8], &str)]) -> Value {
        self.push_configured(name, tag, architecture, json!({}), layers)
    }

    /// The same, with what the image says about how to run it.
    pub fn push_configured(
        &self,
        name: &str,
        tag: &str,
        architecture: &str,
        config: Value,
        layers: &[(&[u8], &str)],
    ) -> Value {
        let diff_ids: Vec<String> = layers.iter().map(|(archive, _)| digest(archive)).collect();
        let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": {"type": "layers", "diff_ids": diff_ids}});
        let layer = |(archive, compressor): &(&[u8], &str)| {
            let compressed =
                Command::new(compressor).stdin(fs::File::open(file(archive)).expect("the archive")).output();
            // The tests' layers are labelled wrongly, as some in the wild are. containerd takes only the right label.
            let suffix = if *compressor == "pigz" { "+gzip" } else { "" };
            let media_type = format!("application/vnd.oci.image.layer.v1.tar{suffix}");
            self.push_blob(name, &media_type, &compressed.expect("the compressor").stdout)
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.push_blob(name, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes()),
            "layers": layers.iter().map(layer).collect::<Vec<_>>(),
        });
        let mut descriptor = self.push_manifest(name, tag, &manifest);
        descriptor["platform"] = json!({"architecture": architecture, "os": "linux"});
        descriptor
    }

    pub fn push_manifest(&self, name: &str, tag: &str, manifest: &Value) -> Value {
        let media_type = manifest["mediaType"].as_str().expect("a media type");
        self.put(
            &format!("http://{}/v2/{name}/manifests/{tag}", self.address),
            media_type,
            manifest.to_string().as_bytes(),
        )
    }

    fn push_blob(&self, name: &str, media_type: &str, bytes: &[u8]) -> Value {
        let uploads = format!("http://{}/v2/{name}/blobs/uploads/", self.address);
        let location = run(&["curl", "-fsS", "-X", "POST", "--write-out", "%header{location}", &uploads]);
        self.put(&format!("{location}&digest={}", digest(bytes)), media_type, bytes)
    }

    fn put(&self, url: &str, media_type: &str, bytes: &[u8]) -> Value {
        let body = format!("@{}", file(bytes).display());
        run(&[
            "curl",
            "-fsS",
            "-X",
            "PUT",
            "-H",
            &format!("Content-Type: {media_type}"),
            "--data-binary",
            &body,
            url,
        ]);
        json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
    }

    /// Makes the registry serve other bytes under the digest of `original`.
    pub fn tamper(&self, original: &[u8], forged: &[u8]) {
        let hex = &digest(original)["sha256:".len()..];
        let path = self.storage.join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]));
        assert!(path.exists());
        fs::write(path, forged).expect("the registry's storage");
    }
}

fn serve(folder: &Path, address: &str) -> Daemon {
    let mut process =
        Daemon::spawn(Command::new("docker-registry").arg("serve").arg(folder.join("config.yaml")));
    process.wait_until("the registry listens", |_| std::net::TcpStream::connect(address));
    process
}

fn file(bytes: &[u8]) -> PathBuf {
    let path = scratch("blob").join("data");
    fs::write(&path, bytes).expect("a scratch file");
    path
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", &run(&["sha256sum", &file(bytes).to_string_lossy()])[..64])
}
