//! Opens a server's store, blobs and keys, and checks that they belong together.
//!
//! A store is made only where nothing is left of an earlier one. A blank store beside old blobs or machines would find that
//! none of them is needed.

use std::sync::Arc;

use anyhow::{Result, bail};
use hearth_store::{FORMAT_KEY, Rebased, Store};
use object_store::ObjectStore;

use crate::blobs::owner;
use crate::config::{Backend, Config};
use crate::keys::Keys;
use crate::layout::Layout;
use crate::watermark::Watermark;

pub struct Storage {
    pub store: Arc<dyn Store>,
    pub layout: Layout,
    pub blobs: Box<dyn ObjectStore>,
    pub keys: Keys,
    pub watermark: Watermark,
}

impl Storage {
    pub async fn open(config: &Config) -> Result<Self> {
        let blobs = config.blobs.open().await?;
        // Before the store is read: another server that starts just now marks the store first.
        let has_blobs = owner::of(&*blobs).await?.is_some();
        // Opening would make the file.
        if config.backend.file().is_some_and(|file| !file.metadata().is_ok_and(|file| file.len() > 0)) {
            require_no_leftovers(config, has_blobs)?;
        }
        let store = config.backend.open()?;
        let keys = if store.get(FORMAT_KEY).await?.is_some() {
            hearth_store::ensure_format(&*store).await?;
            Keys::open(&config.folder)?
        } else {
            require_no_leftovers(config, has_blobs)?;
            let keys = Keys::create(&config.folder)?;
            hearth_store::ensure_format(&*store).await?;
            keys
        };
        let layout = Layout::open(&*store, keys.seal.clone()).await?;
        let id = owner::claim(&config.blobs, &*blobs, &*store).await?;
        let watermark = Watermark::new(&config.folder, &id);
        watermark.leap_if_behind(store.clone()).await?;
        Ok(Self { store: Arc::new(Rebased::open(store).await?), layout, blobs, keys, watermark })
    }
}

fn require_no_leftovers(config: &Config, has_blobs: bool) -> Result<()> {
    let left = if has_blobs {
        format!("the blobs belong to another store, in {}", config.blobs)
    } else if config.has_machines {
        format!("the machines in {} belong to another cluster", config.folder.display())
    } else if Watermark::exists_in(&config.folder) {
        format!("{} has served one", config.folder.display())
    } else {
        return Ok(());
    };
    let missing = match &config.backend {
        Backend::Embedded(file) => format!("{} is missing or empty", file.display()),
        Backend::Etcd(urls, _) => format!("etcd at {} holds no cluster", urls.join(", ")),
        Backend::Memory => "a store in memory starts empty".into(),
    };
    bail!(
        "{missing}, but {left}. Check --etcd and --blobs, put the store back, or use `hearth restore`. \
         A new cluster needs a new --data-dir, and an empty place for its blobs"
    )
}
