//! Picks the drivers that a guest needs out of a kernel's modules.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use crate::runner::Kind;

const NEEDED: [&str; 5] = ["virtio_mmio", "virtio_blk", "virtio_net", "ext4", "overlay"];
/// ext4 asks for the first by name when it mounts. Bootstrap brings entropy even without the second.
const WELCOME: [&str; 2] = ["crc32c_generic", "virtio_rng"];
/// For bridges, and for both kinds of iptables.
const FOR_DOCKER: [&str; 14] = [
    "br_netfilter",
    "fuse",
    "iptable_filter",
    "iptable_nat",
    "iptable_raw",
    "nf_conntrack_netlink",
    "nft_chain_nat",
    "nft_compat",
    "veth",
    "xt_MASQUERADE",
    "xt_addrtype",
    "xt_conntrack",
    "xt_nat",
    "xt_tcpudp",
];
const DEPENDS: &[u8] = b"\0depends=";

/// Each module by name, after those that it depends on. An ELF kernel may have all that it needs built in, and
/// come with no modules. The guest then says for itself what it lacks.
pub fn load(kernel: &Path, release: &str, kind: Kind) -> Result<Vec<(String, Vec<u8>)>> {
    let Some(folder) = find_folder(kernel, release) else { return Ok(Vec::new()) };
    let mut modules = Modules::of(&folder);
    let channel = if kind == Kind::Firecracker { "vmw_vsock_virtio_transport" } else { "virtio_console" };
    let needed = NEEDED.into_iter().chain([channel]);
    let missing: Vec<&str> = needed.clone().filter(|name| !modules.has(name)).collect();
    ensure!(missing.is_empty(), "it lacks {}, built in or in {}", missing.join(", "), folder.display());
    let welcome: Vec<&str> = WELCOME.into_iter().filter(|name| modules.has(name)).collect();
    needed.chain(welcome).try_for_each(|name| modules.add(name))?;
    Ok(modules.loaded)
}

fn name(file: &str) -> String {
    file.replace('-', "_")
}

/// Beside the kernel as a package lays it out, whether that is installed or only unpacked.
/// Those that Docker uses and this kernel has, each after those that it depends on.
pub fn for_docker(kernel: &Path, release: &str) -> Result<Vec<Vec<u8>>> {
    let Some(folder) = find_folder(kernel, release) else { return Ok(Vec::new()) };
    let mut modules = Modules::of(&folder);
    for name in FOR_DOCKER {
        if modules.has(name) {
            modules.add(name)?;
        }
    }
    Ok(modules.loaded.into_iter().map(|(_, bytes)| bytes).collect())
}

fn find_folder(kernel: &Path, release: &str) -> Option<PathBuf> {
    let beside = kernel.parent()?;
    let roots = beside.ancestors().take(2).chain([Path::new("/")]);
    let folders = roots
        .flat_map(|root| ["lib/modules", "usr/lib/modules"].map(|modules| root.join(modules).join(release)));
    [beside.into()].into_iter().chain(folders).find(|folder: &PathBuf| folder.join("modules.order").is_file())
}

fn find_file(listed: &Path) -> Option<PathBuf> {
    ["ko", "ko.xz", "ko.zst", "ko.gz"]
        .into_iter()
        .map(|ending| listed.with_extension(ending))
        .find(|path| path.is_file())
}

struct Modules {
    files: HashMap<String, PathBuf>,
    /// Built in, or taken already.
    seen: HashSet<String>,
    loaded: Vec<(String, Vec<u8>)>,
}

impl Modules {
    fn of(folder: &Path) -> Self {
        let listed = |file: &str| -> HashMap<String, PathBuf> {
            let text = fs::read_to_string(folder.join(file)).unwrap_or_default();
            let named =
                |line: &str| Some((name(line.rsplit('/').next()?.split(".ko").next()?), folder.join(line)));
            text.lines().filter_map(named).collect()
        };
        Self {
            files: listed("modules.order"),
            seen: listed("modules.builtin").into_keys().collect(),
            loaded: Vec::new(),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.seen.contains(name) || self.files.get(name).is_some_and(|listed| find_file(listed).is_some())
    }

    fn add(&mut self, wanted: &str) -> Result<()> {
        if !self.seen.insert(wanted.into()) {
            return Ok(());
        }
        let Some(path) = self.files.get(wanted).and_then(|listed| find_file(listed)) else {
            bail!("its module {wanted} is missing")
        };
        let bytes = super::decompress(&fs::read(&path)?)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // From the module itself, since only an installed package has `modules.dep`.
        let depends = memmem::find(&bytes, DEPENDS)
            .and_then(|at| bytes[at + DEPENDS.len()..].split(|byte| *byte == 0).next());
        for other in String::from_utf8_lossy(depends.unwrap_or_default()).split_terminator(',') {
            self.add(&name(other))?;
        }
        self.loaded.push((wanted.into(), bytes));
        Ok(())
    }
}
