//! A cold start of a big image, from a registry on loopback.

use std::path::Path;

use tar::{Builder, EntryType, Header};

use super::{Results, Target, has_rival, print_table};
use crate::client::block_on;
use crate::figures::millis;
use crate::harness::kubelet::Node;
use crate::harness::{Cluster, Registry, Store};
use crate::workload::{Runner, Workload};

const COLD: &str = "Create to Ready, less the same with the image there, ms";
const ROUNDS: usize = 3;
const LAYERS: usize = 32;
const LAYER_BYTES: usize = 32 << 20;
const FILES_IN_A_FOLDER: usize = 40;
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn measure() {
    let registry = Registry::start(None);
    push(&registry);
    let image = format!("{}/big:1", registry.address);
    let mut theirs = Results::default();
    let mut ours = Results::default();
    for _ in 0..ROUNDS {
        if has_rival() {
            let node = Node::up();
            node.within(|| {
                let _registry = registry.serve_here();
                theirs.add(COLD, block_on(pull(&node.kubeconfig(), &image)));
            });
        }
        let cluster = Cluster::up(Store::Embedded);
        ours.add(COLD, block_on(pull(&cluster.kubeconfig(), &image)));
    }
    print_table("An image of 1 GiB in 32 layers", &[(COLD, Target::Less(2))], &theirs, &ours);
}

async fn pull(kubeconfig: &Path, image: &str) -> f64 {
    let mut runner = Runner::new(kubeconfig, Workload::Pod(image.into())).await;
    rustix::fs::sync();
    let cold = runner.start("cold", 1).await;
    rustix::fs::sync();
    millis(cold) - millis(runner.start("warm", 1).await)
}

fn push(registry: &Registry) {
    let program = std::fs::read("/bin/busybox").unwrap();
    let mut base = Builder::new(Vec::new());
    append(&mut base, "bin/", &[]);
    append(&mut base, "etc/", &[]);
    append(&mut base, "bin/httpd", &program);
    let mut layers = vec![base.into_inner().unwrap()];
    layers.extend((0..LAYERS).map(|index| layer(index, &program)));
    registry.push_layers(
        "big",
        "1",
        ARCHITECTURE,
        &Vec::from_iter(layers.iter().map(|layer| (&layer[..], "pigz"))),
    );
}

/// Files of 256 bytes to 1 MiB. They are pieces of a real program, and so compress as such files do.
fn layer(index: usize, program: &[u8]) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let mut archive = Builder::new(Vec::new());
    append(&mut archive, "opt/", &[]);
    for file in 0.. {
        if archive.get_ref().len() >= LAYER_BYTES {
            break;
        }
        let folder = format!("opt/{index}-{}/", file / FILES_IN_A_FOLDER);
        if file % FILES_IN_A_FOLDER == 0 {
            append(&mut archive, &folder, &[]);
        }
        // Most are small.
        let length = 256 << random.usize(..=12).min(random.usize(..=12));
        let start = random.usize(..program.len() - length);
        append(&mut archive, &format!("{folder}{file}"), &program[start..start + length]);
    }
    archive.into_inner().unwrap()
}

fn append(archive: &mut Builder<Vec<u8>>, path: &str, content: &[u8]) {
    let mut header = Header::new_gnu();
    header.set_entry_type(if path.ends_with('/') { EntryType::Directory } else { EntryType::Regular });
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, path, content).unwrap();
}
