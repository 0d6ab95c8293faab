use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use hearth_types::backup::{Backup, Keep, Subject};
use rustic_core::repofile::SnapshotFile;
use tempfile::TempDir;

use super::{Repository, Turns, unwanted};
use crate::blobs::{Blobs, Location, Retention, Space};
use crate::keys::Seal;

const SPACE: &str = "0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e";

struct Place {
    folder: TempDir,
    blobs: Blobs,
    seal: Seal,
}

impl Place {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::Folder(folder.path().into());
        let seal = Seal::new(&"ab".repeat(32)).unwrap();
        let retention = Retention { content: Duration::ZERO, logs: Duration::ZERO };
        Self {
            blobs: Blobs::new(location.open().await.unwrap(), &location, retention, seal.clone()),
            folder,
            seal,
        }
    }

    fn repository(&self, volume: &str) -> Repository {
        Repository::of(&self.blobs, &self.seal, &Space::with_uid(SPACE).unwrap(), volume)
    }

    fn path(&self, rest: &str) -> std::path::PathBuf {
        self.folder.path().join(SPACE).join("backups").join(rest)
    }
}

async fn add(repository: &Repository, bytes: &[u8]) -> anyhow::Result<Backup> {
    let chunks = Vec::from_iter(bytes.chunks(70_000).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
    repository.add(Subject::default(), stream::iter(chunks)).await
}

async fn read(repository: &Repository, backup: &Backup) -> io::Result<Vec<u8>> {
    let turn = Turns::default().take("", "").unwrap();
    Ok(repository.read(backup.id.clone(), turn).try_collect::<Vec<_>>().await?.concat())
}

#[tokio::test]
async fn a_second_backup_stores_what_has_changed_and_thinning_out_keeps_the_newest() {
    let place = Place::new().await;
    let repository = place.repository("data");
    let mut bytes = vec![0; 24 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let first = add(&repository, &bytes).await.unwrap();
    assert!(read(&repository, &first).await.unwrap() == bytes);
    bytes.insert(100, 1);
    let second = add(&repository, &bytes).await.unwrap();
    assert!(second.added_bytes < first.added_bytes / 2, "{first:?} {second:?}");
    assert_eq!(place.blobs.all().await.unwrap(), []);

    repository.thin_out(None).await.unwrap();
    assert_eq!(repository.list().await.unwrap(), [first, second.clone()]);
    repository.thin_out(Some(Keep { last: 1, ..Default::default() })).await.unwrap();
    assert_eq!(repository.list().await.unwrap(), std::slice::from_ref(&second));
    assert!(read(&repository, &second).await.unwrap() == bytes);
    repository.erase().await.unwrap();
    assert!(!place.path("data").exists());
}

#[tokio::test]
async fn no_backup_appears_if_its_stream_breaks_off_or_its_data_is_not_stored() {
    let place = Place::new().await;
    let repository = place.repository("data");
    let good = add(&repository, b"good").await.unwrap();
    let broken = stream::iter([Ok(Bytes::from(vec![1; 3 << 20])), Err(io::Error::other("the host went"))]);
    assert_eq!(repository.add(Subject::default(), broken).await.unwrap_err().to_string(), "the host went");

    std::fs::rename(place.path("data/data"), place.path("packs")).unwrap();
    std::fs::write(place.path("data/data"), "in the way").unwrap();
    assert!(add(&repository, b"other").await.unwrap_err().to_string().contains("the blob store failed"));
    assert!(read(&repository, &good).await.is_err());
    std::fs::remove_file(place.path("data/data")).unwrap();
    std::fs::rename(place.path("packs"), place.path("data/data")).unwrap();

    assert_eq!(repository.list().await.unwrap(), std::slice::from_ref(&good));
    assert_eq!(read(&repository, &good).await.unwrap(), b"good");
}

#[tokio::test]
async fn a_repository_opens_only_in_its_own_place() {
    let place = Place::new().await;
    add(&place.repository("theirs"), b"secret").await.unwrap();
    std::fs::rename(place.path("theirs"), place.path("mine")).unwrap();
    assert!(place.repository("mine").list().await.is_err());
}

#[test]
fn each_rule_keeps_its_own_and_an_import_takes_no_backups_place() {
    let made = |time: &str, is_import| {
        let snapshot = SnapshotFile {
            time: format!("2027-01-{time}:00[UTC]").parse().unwrap(),
            id: rustic_core::Id::random().into(),
            ..Default::default()
        };
        let backup = serde_json::json!({
            "id": "", "time": "2027-01-01T00:00:00Z", "bytes": 0, "addedBytes": 0, "isImport": is_import,
        });
        (snapshot, serde_json::from_value::<Backup>(backup).unwrap())
    };
    let all = [
        made("01T09", true),
        made("02T09", false),
        made("03T09", false),
        made("03T10", false),
        made("04T09", false),
        made("04T10", false),
        made("04T11", true),
    ];
    let now = "2027-01-04T12:00[UTC]".parse().unwrap();
    let gone = unwanted(all.to_vec(), Some(Keep { last: 2, daily: 2, ..Default::default() }), &now).unwrap();
    assert_eq!(
        all.map(|(snapshot, _)| gone.contains(&snapshot.id)),
        [true, true, true, false, false, false, false]
    );
}

#[test]
fn a_namespace_gets_only_its_share_of_the_turns() {
    let turns = Turns::default();
    let first = turns.take("shop", "a").unwrap();
    assert!(turns.take("shop", "a").is_err());
    let _second = turns.take("shop", "b").unwrap();
    assert!(turns.take("shop", "c").is_err() && turns.take("blog", "a").is_ok());
    drop(first);
    assert!(turns.take("shop", "c").is_ok());
}
