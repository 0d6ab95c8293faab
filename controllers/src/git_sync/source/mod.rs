//! From a GitSync's URL to the documents of a commit. No checkout is made and nothing is kept, so a fetch has no state
//! to repair. All that comes from the remote is untrusted.

mod access;
mod chart;
mod compose;
mod documents;
mod inputs;
mod kustomize;
mod program;
mod relay;
mod repository;
mod sops;
mod tree;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use hearth_manifests::Origin;
use hearth_types::git_sync::Commit;
use hearth_types::{GitSync, Reason};
use kube::{Resource, ResourceExt};
use serde_json::Value;

use self::access::Access;
use self::inputs::Inputs;
use self::kustomize::Lists;
use self::repository::Repository;
use self::tree::Tree;
use super::Shared;
use super::trouble::{Trouble, tidy};

/// For a fetch and the reading of its files together.
const DEADLINE: Duration = Duration::from_secs(300);
/// Of a compose file, each of which becomes an Event.
const MOST_NOTES: usize = 20;

pub type Documents = Vec<(Origin, Value)>;

pub struct Fetched {
    /// What the remote said of the ref. While it says the same, there is nothing new.
    pub listing: Vec<u8>,
    pub commit: Commit,
    pub documents: Result<Documents, Trouble>,
}

/// `None` if the listing is still `known`. `held` are the files from which objects have been applied. In the commit
/// `unmerged`, kustomize's patches replace lists.
pub async fn fetch(
    shared: Arc<Shared>,
    sync: Arc<GitSync>,
    known: Option<Vec<u8>>,
    held: HashSet<String>,
    unmerged: Option<String>,
) -> Result<Option<Fetched>, Trouble> {
    let failed = |error: anyhow::Error| {
        Trouble::stalled(Reason::FetchFailed, format!("cannot fetch {}: {error:#}", sync.spec.url))
    };
    let work = async {
        let git = sync.spec.git();
        let access = Access::prepare(&shared, &sync).await?;
        let mut repository = Repository::new(&shared.settings.scratch, &git, access)?;
        let Inputs { keys, variables, version } = Inputs::of(&shared, &sync).await?;
        let listing = [repository.listing().await?, version.into_bytes()].concat();
        if known.as_ref() == Some(&listing) {
            return Ok(None);
        }
        let _turn = shared.fetches.acquire().await;
        let commit = repository.fetch().await?;
        // A push may have come in between, and may be undone before the next look.
        let listing =
            if String::from_utf8_lossy(&listing).contains(&commit.id) { listing } else { Vec::new() };
        let tree = Arc::new(Tree::of(repository, &commit.id, keys).await?);
        let lists = if unmerged.as_ref() == Some(&commit.id) { Lists::Replaced } else { Lists::Merged };
        let for_judge = shared.clone();
        let release = chart::Release {
            name: sync.name_any(),
            namespace: sync.namespace().unwrap_or_default(),
            judge: Arc::new(move |address| {
                access::judge(address, &for_judge.settings).map_err(|error| error.to_string())
            }),
        };
        let path = git.path.as_deref().unwrap_or_default();
        let documents = match read(&tree, path, &sync, held, lists, &release).await {
            Ok(Found::Manifests(documents)) => Ok(documents),
            Ok(Found::Compose(top)) => {
                compose::convert(&tree, &top, &sync, variables).await.map(|(documents, notes)| {
                    for note in notes.iter().take(MOST_NOTES) {
                        shared.events.normal(sync.object_ref(&()), "Noted", tidy(note));
                    }
                    documents
                })
            }
            Err(trouble) => Err(trouble),
        };
        // A chart's repository may be back in a moment.
        let listing =
            if documents.as_ref().is_err_and(|trouble| trouble.failures.iter().any(chart::has_caused)) {
                Vec::new()
            } else {
                listing
            };
        Ok(Some(Fetched { listing, commit, documents }))
    };
    let late = |_| Err(anyhow::anyhow!("it took more than {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(late).map_err(failed)
}

/// What a GitSync's path has.
enum Found {
    Manifests(Documents),
    /// The file or the folder of a project.
    Compose(String),
}

async fn read(
    tree: &Tree,
    path: &str,
    sync: &GitSync,
    held: HashSet<String>,
    lists: Lists,
    release: &chart::Release,
) -> Result<Found, Trouble> {
    let top =
        tree.resolve("", path.trim_start_matches('/')).map_err(|error| documents::unreadable(path, error))?;
    let is_compose = async |file: &String| {
        tree.read(std::slice::from_ref(file))
            .await
            .is_ok_and(|contents| hearth_compose::is_compose(&contents.concat()))
    };
    if sync.spec.compose.is_some() || is_compose(&top).await {
        return Ok(Found::Compose(top));
    }
    let usual = hearth_compose::FILE_NAMES
        .map(|name| tree::join(&top, name))
        .into_iter()
        .find(|file| tree.is_file(file));
    if usual.as_ref().is_some_and(|file| held.contains(file)) {
        return Ok(Found::Compose(top));
    }
    // Many repositories have a compose file only for development. It must not take the place of manifests that are gone.
    let may_begin = usual.is_some() && held.is_empty() && !sync.spec.allow_empty;
    let documents = documents::under(tree, path, held, lists, release).await?;
    Ok(if documents.is_empty() && may_begin { Found::Compose(top) } else { Found::Manifests(documents) })
}
