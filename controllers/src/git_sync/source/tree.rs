//! The files of one commit. Links are followed in memory, so none can lead to a file of the server's.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hearth_types::image::lfs;

use super::repository::Repository;
use super::sops::Keys;

const MOST_LINKS: usize = 40;
const PATH_BYTES: usize = 4096;

pub struct Blob {
    pub id: String,
    pub size: u64,
    pub is_executable: bool,
}

enum Node {
    File(Blob),
    /// Where it leads.
    Link(String),
    Submodule,
}

pub struct Tree {
    repository: Repository,
    /// By path. A folder is there only as the start of other paths.
    nodes: BTreeMap<String, Node>,
    /// For its files that are encrypted.
    pub keys: Keys,
}

impl Tree {
    pub async fn of(repository: Repository, commit: &str, keys: Keys) -> Result<Self> {
        let listing = repository.git(&["ls-tree", "-r", "-l", "-z", commit], b"").await?;
        let mut tree = Self { repository, nodes: BTreeMap::new(), keys };
        let mut links = Vec::new();
        for row in listing.split(|byte| *byte == 0).map(String::from_utf8_lossy) {
            let Some((about, path)) = row.split_once('\t') else { continue };
            ensure!(path.len() <= PATH_BYTES, "it has a path of more than {PATH_BYTES} bytes");
            // Git does not make such names, but it can be made to carry them.
            ensure!(
                path.split('/').all(|name| !["", ".", ".."].contains(&name)),
                "it has a file called {path:?}"
            );
            match about.split_whitespace().collect::<Vec<_>>()[..] {
                ["120000", _, id, _] => links.push((path.to_owned(), id.to_owned())),
                [mode, "blob", id, size] => {
                    let blob = Blob {
                        id: id.into(),
                        size: size.parse().unwrap_or_default(),
                        is_executable: mode == "100755",
                    };
                    tree.nodes.insert(path.into(), Node::File(blob));
                }
                _ => drop(tree.nodes.insert(path.into(), Node::Submodule)),
            }
        }
        let targets = tree.blobs(Vec::from_iter(links.iter().map(|(_, id)| &**id))).await?;
        for ((path, _), target) in links.into_iter().zip(targets) {
            tree.nodes.insert(path, Node::Link(String::from_utf8_lossy(&target).into()));
        }
        Ok(tree)
    }

    /// A folder that is removed with the tree.
    pub fn scratch(&self) -> &Path {
        self.repository.folder.path()
    }

    /// The path, from the top, to which `path` leads from `folder`. Nothing need be there.
    pub fn resolve(&self, folder: &str, path: &str) -> Result<String> {
        resolve(&self.nodes, folder, path)
    }

    pub fn is_file(&self, path: &str) -> bool {
        matches!(self.nodes.get(path), Some(Node::File(_)))
    }

    pub fn blob(&self, path: &str) -> Option<&Blob> {
        if let Some(Node::File(blob)) = self.nodes.get(path) { Some(blob) } else { None }
    }

    /// Where it leads, if it is a link.
    pub fn link(&self, path: &str) -> Option<&str> {
        if let Some(Node::Link(target)) = self.nodes.get(path) { Some(target) } else { None }
    }

    /// Whether it is a link or a submodule.
    pub fn is_stand_in(&self, path: &str) -> bool {
        matches!(self.nodes.get(path), Some(Node::Link(_) | Node::Submodule))
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.under(path).next().is_some()
    }

    /// The files and links in a folder and in those under it, in order.
    pub fn under<'a>(&'a self, folder: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let start = join(folder, "");
        let nodes = self.nodes.range(start.clone()..).take_while(move |(path, _)| path.starts_with(&start));
        nodes.filter(|(_, node)| !matches!(node, Node::Submodule)).map(|(path, _)| &**path)
    }

    /// The contents of files whose paths have been resolved.
    pub async fn read(&self, paths: &[String]) -> Result<Vec<Vec<u8>>> {
        let mut ids = Vec::new();
        for path in paths {
            ids.push(&*self.blob(path).with_context(|| format!("there is no file {path}"))?.id);
        }
        let contents = self.blobs(ids).await?;
        for (path, bytes) in paths.iter().zip(&contents) {
            ensure!(
                !lfs::is_pointer(bytes),
                "{path} is kept in Git LFS, from which a GitSync does not fetch; commit the file itself, or move it out of `path`"
            );
        }
        Ok(contents)
    }

    async fn blobs(&self, ids: Vec<&str>) -> Result<Vec<Vec<u8>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let printed = self
            .repository
            .git(&["cat-file", "--batch=%(objectsize)"], (ids.join("\n") + "\n").as_bytes())
            .await?;
        let mut rest = &printed[..];
        let mut next = || {
            let (size, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
            let (blob, after) = after[1..].split_at_checked(str::from_utf8(size).ok()?.parse().ok()?)?;
            rest = after.get(1..)?;
            Some(blob.to_vec())
        };
        ids.iter().map(|id| next().with_context(|| format!("the remote did not send {id}"))).collect()
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

fn resolve(nodes: &BTreeMap<String, Node>, folder: &str, path: &str) -> Result<String> {
    const OUTSIDE: &str = "it leads out of the repository";
    ensure!(!path.starts_with('/'), OUTSIDE);
    let mut ahead = Vec::from_iter(folder.split('/').chain(path.split('/')).rev());
    let mut reached = Vec::new();
    let mut links = 0;
    while let Some(name) = ahead.pop() {
        match name {
            "" | "." => continue,
            ".." => drop(reached.pop().context(OUTSIDE)?),
            name => reached.push(name),
        }
        let here = reached.join("/");
        ensure!(here.len() + ahead.len() <= PATH_BYTES, "its path is too long");
        match nodes.get(&here) {
            Some(Node::Link(target)) => {
                links += 1;
                ensure!(links <= MOST_LINKS, "its links go round in a circle");
                ensure!(!target.starts_with('/'), OUTSIDE);
                reached.pop();
                ahead.extend(target.split('/').rev());
            }
            Some(Node::Submodule) => bail!("{here} is a submodule, and those are not fetched"),
            Some(Node::File(_)) | None => {}
        }
    }
    Ok(reached.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_or_link_leads_out() {
        let links =
            [("a/up", ".."), ("a/out", "up/.."), ("a/root", "/etc"), ("loop", "loop"), ("b", "a/up/c")];
        let nodes = links.map(|(path, target)| (path.to_owned(), Node::Link(target.into()))).into();
        assert_eq!(resolve(&nodes, "a", "./up/b//x.yaml").unwrap(), "c/x.yaml");
        assert_eq!(resolve(&nodes, "a", "up").unwrap(), "");
        for path in ["out", "root/passwd", "../..", "up/../a", "/a", "../loop"] {
            assert!(resolve(&nodes, "a", path).is_err(), "{path}");
        }
    }
}
