//! The store contract. Each test in `on_each_store!` runs against the embedded file, a real etcd and the one in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use hearth_store::{
    Batch, Change, Commit, Embedded, Entry, Etcd, FORMAT_KEY, Memory, Revision, Store, StoreError, Txn,
    ensure_format,
};
use hearth_testbed::{EtcdServer, isolated, run, scratch};

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Runtime::new().expect("a runtime").block_on(test);
}

macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn embedded() {
                let folder = tempfile::tempdir().unwrap();
                block_on($test(Arc::new(Embedded::open(&folder.path().join("store")).unwrap())));
            }

            #[test]
            fn memory() {
                block_on($test(Arc::new(Memory::default())));
            }

            #[test]
            fn etcd() {
                isolated(|| {
                    let server = EtcdServer::start();
                    block_on(async { $test(Arc::new(Etcd::new(&[server.url()], &Default::default()))).await });
                });
            }
        }
    )*};
}

on_each_store!(
    each_change_gets_the_next_revision,
    a_failed_check_changes_nothing,
    a_value_check_holds_until_another_value_is_written,
    a_watch_resumes_after_any_revision,
    compaction_ends_only_the_watches_that_need_what_went,
    a_delete_at_the_compacted_revision_is_never_skipped,
    a_snapshot_is_whole_and_ordered,
    a_scan_of_many_comes_in_pieces_that_leave_out_nothing,
    racing_writers_lose_no_update,
    random_transactions_match_a_model,
    another_format_is_refused_untouched,
);

async fn done(store: &dyn Store, txn: Txn) -> Revision {
    match store.commit(txn).await {
        Ok(Commit::Done(revision)) => revision,
        other => panic!("{other:?}"),
    }
}

async fn put(store: &dyn Store, key: &str, value: &str) -> Revision {
    done(store, Txn::default().put(key, value.to_owned())).await
}

async fn watched(store: &dyn Store, after: Revision, count: usize) -> Result<Vec<Batch>, StoreError> {
    store.watch(after).await?.take(count).try_collect().await
}

fn change(key: &str, value: Option<&'static str>) -> Change {
    Change { key: key.into(), value: value.map(Bytes::from) }
}

async fn each_change_gets_the_next_revision(store: Arc<dyn Store>) {
    assert_eq!(store.revision().await, Ok(Revision(1)));
    assert_eq!(put(&*store, "a", "1").await, Revision(2));
    assert_eq!(done(&*store, Txn::default().put("a", "2").put("b", "2")).await, Revision(3));
    assert_eq!(done(&*store, Txn::default().delete("absent")).await, Revision(3));
    assert_eq!(done(&*store, Txn::default().delete("b")).await, Revision(4));
    assert_eq!(
        store.get("a").await,
        Ok(Some(Entry { key: "a".into(), value: "2".into(), revision: Revision(3) }))
    );
    assert_eq!(store.get("b").await, Ok(None));
    assert_eq!(store.revision().await, Ok(Revision(4)));
}

async fn a_value_check_holds_until_another_value_is_written(store: Arc<dyn Store>) {
    let claim = |token: &'static str| Txn::default().check_value("guard", token).put("guard", token);
    assert_eq!(store.commit(claim("")).await, Ok(Commit::Conflict(Revision(1))));
    put(&*store, "guard", "ours").await;
    assert_eq!(done(&*store, claim("ours")).await, Revision(3));
    assert_eq!(done(&*store, claim("ours")).await, Revision(4));
    put(&*store, "guard", "").await;
    assert_eq!(store.commit(claim("ours")).await, Ok(Commit::Conflict(Revision(5))));
}

async fn a_failed_check_changes_nothing(store: Arc<dyn Store>) {
    let stale = put(&*store, "a", "1").await;
    let fresh = put(&*store, "a", "2").await;
    let before = store.snapshot().await;
    for (key, revision) in [("a", Some(stale)), ("a", None), ("absent", Some(fresh))] {
        let txn = Txn::default().check("a", Some(fresh)).check(key, revision).put("b", "1").delete("a");
        assert_eq!(store.commit(txn).await, Ok(Commit::Conflict(fresh)));
    }
    assert_eq!(store.snapshot().await, before);
}

async fn a_watch_resumes_after_any_revision(store: Arc<dyn Store>) {
    let live = store.watch(Revision(1)).await.expect("a watch");
    put(&*store, "a", "1").await;
    done(&*store, Txn::default().put("b", "2").delete("a")).await;
    put(&*store, "a", "3").await;
    let expected = [
        Batch { revision: Revision(2), changes: vec![change("a", Some("1"))] },
        Batch { revision: Revision(3), changes: vec![change("b", Some("2")), change("a", None)] },
        Batch { revision: Revision(4), changes: vec![change("a", Some("3"))] },
    ];
    assert_eq!(live.take(3).try_collect::<Vec<_>>().await, Ok(expected.to_vec()));
    for seen in 0..3 {
        assert_eq!(
            watched(&*store, Revision(1 + seen as u64), 3 - seen).await,
            Ok(expected[seen..].to_vec())
        );
    }
}

async fn compaction_ends_only_the_watches_that_need_what_went(store: Arc<dyn Store>) {
    let first = put(&*store, "a", "1").await;
    let second = put(&*store, "b", "2").await;
    let third = put(&*store, "b", "3").await;
    for revision in [second, second, first] {
        assert_eq!(store.compact(revision).await, Ok(()));
    }
    assert_eq!(watched(&*store, first, 1).await, Err(StoreError::Compacted));
    let kept = Batch { revision: third, changes: vec![change("b", Some("3"))] };
    assert_eq!(watched(&*store, second, 1).await, Ok(vec![kept]));
    assert_eq!(store.get("a").await.map(|entry| entry.map(|entry| entry.revision)), Ok(Some(first)));
}

async fn a_delete_at_the_compacted_revision_is_never_skipped(store: Arc<dyn Store>) {
    let seen = put(&*store, "a", "1").await;
    let deleted = done(&*store, Txn::default().delete("a")).await;
    put(&*store, "b", "1").await;
    assert_eq!(store.compact(deleted).await, Ok(()));
    assert_eq!(watched(&*store, seen, 1).await, Err(StoreError::Compacted));
}

async fn a_scan_of_many_comes_in_pieces_that_leave_out_nothing(store: Arc<dyn Store>) {
    let keys = Vec::from_iter((0..9000).map(|number| format!("key-{number:04}")));
    for some in keys.chunks(100) {
        let txn = some.iter().fold(Txn::default(), |txn, key| txn.put(key, key.repeat(2)));
        store.commit(txn).await.expect("a commit");
    }
    let mut pieces = Vec::new();
    assert_eq!(store.scan(&mut |piece| pieces.push(piece)).await, Ok(Revision(91)));
    // A piece from etcd is one of its pages.
    let sizes = Vec::from_iter(pieces.iter().map(Vec::len));
    assert!(sizes == [8192, 808] || sizes == [1000; 9], "{sizes:?}");
    let found = pieces.concat().into_iter().map(|entry| (entry.key, entry.value));
    assert!(found.eq(keys.iter().map(|key| (key.clone(), key.repeat(2).into()))));
}

async fn a_snapshot_is_whole_and_ordered(store: Arc<dyn Store>) {
    let keys: Vec<String> = (0..2500).map(|index| format!("key/{index:04}")).collect();
    for chunk in keys.rchunks(100) {
        done(&*store, chunk.iter().fold(Txn::default(), |txn, key| txn.put(key, vec![7; 5000]))).await;
    }
    let snapshot = store.snapshot().await.expect("a snapshot");
    assert_eq!(snapshot.revision, Revision(26));
    assert_eq!(snapshot.entries.into_iter().map(|entry| entry.key).collect::<Vec<_>>(), keys);
}

async fn racing_writers_lose_no_update(store: Arc<dyn Store>) {
    let start = done(&*store, Txn::default().put("count", vec![0])).await;
    let increment = |store: Arc<dyn Store>| async move {
        for _ in 0..10 {
            loop {
                let old = store.get("count").await.expect("a read").expect("the key");
                let txn =
                    Txn::default().check("count", Some(old.revision)).put("count", vec![old.value[0] + 1]);
                if let Ok(Commit::Done(revision)) = store.commit(txn).await {
                    assert!(store.revision().await.is_ok_and(|now| now >= revision));
                    break;
                }
            }
        }
    };
    let writers = (0..8).map(|_| tokio::spawn(increment(store.clone())));
    futures::future::try_join_all(writers).await.expect("every writer");
    let batches = watched(&*store, start, 80).await.expect("the history");
    let counts: Vec<u8> = batches.iter().flat_map(|batch| batch.changes[0].value.clone()).flatten().collect();
    assert_eq!(counts, (1..=80).collect::<Vec<u8>>());
}

async fn random_transactions_match_a_model(store: Arc<dyn Store>) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut model: BTreeMap<String, Entry> = BTreeMap::new();
    let mut history: Vec<Batch> = Vec::new();
    for step in 0..300 {
        let revision = Revision(1 + history.len() as u64);
        let next = Revision(revision.0 + 1);
        let checked = format!("k{}", random.u8(..5));
        let actual = model.get(&checked).map(|entry| entry.revision);
        let expected = [actual, actual, None, Some(revision)][random.usize(..4)];
        let mut txn = Txn::default().check(checked, expected);
        let mut changes = Vec::new();
        for key in random.choose_multiple(0..5, 2).into_iter().map(|key| format!("k{key}")) {
            let value = random.bool().then(|| Bytes::from(step.to_string()));
            txn = if let Some(value) = &value { txn.put(&key, value.clone()) } else { txn.delete(&key) };
            if value.is_some() || model.contains_key(&key) {
                changes.push(Change { key, value });
            }
        }
        let outcome = store.commit(txn).await;
        if expected != actual {
            assert_eq!(outcome, Ok(Commit::Conflict(revision)));
        } else if changes.is_empty() {
            assert_eq!(outcome, Ok(Commit::Done(revision)));
        } else {
            assert_eq!(outcome, Ok(Commit::Done(next)));
            for Change { key, value } in changes.clone() {
                match value {
                    Some(value) => model.insert(key.clone(), Entry { key, value, revision: next }),
                    None => model.remove(&key),
                };
            }
            history.push(Batch { revision: next, changes });
        }
    }
    assert_eq!(store.snapshot().await.map(|snapshot| snapshot.entries), Ok(model.into_values().collect()));
    assert_eq!(watched(&*store, Revision(1), history.len()).await, Ok(history));
}

async fn another_format_is_refused_untouched(store: Arc<dyn Store>) {
    assert_eq!(ensure_format(&*store).await, Ok(()));
    assert_eq!(ensure_format(&*store).await, Ok(()));
    assert_eq!(put(&*store, FORMAT_KEY, "2").await, Revision(3));
    assert_eq!(ensure_format(&*store).await, Err(StoreError::Format { found: "2".into() }));
    assert_eq!(store.revision().await, Ok(Revision(3)));
}

#[test]
fn the_embedded_store_opens_again_with_its_entries_and_revision() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    block_on(async {
        let store = Embedded::open(&path).unwrap();
        put(&store, "kept", "1").await;
        put(&store, "gone", "1").await;
        done(&store, Txn::default().delete("gone")).await;
        let before = store.snapshot().await;
        drop(store);

        let store = Embedded::open(&path).unwrap();
        assert_eq!(store.snapshot().await, before);
        assert_eq!(watched(&store, Revision(3), 1).await, Err(StoreError::Compacted));
        assert_eq!(put(&store, "new", "1").await, Revision(5));
    });
}

#[test]
fn the_embedded_store_works_again_once_a_full_disk_has_room() {
    isolated(|| {
        let disk = scratch("disk");
        run(&["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk.to_str().unwrap()]);
        block_on(async {
            let store = Embedded::open(&disk.join("store")).unwrap();
            let kept = put(&store, "kept", "1").await;
            assert!(std::fs::write(disk.join("ballast"), vec![0; 8 << 20]).is_err());
            let refused = store.commit(Txn::default().put("large", vec![1; 1 << 20])).await;
            assert!(refused.unwrap_err().to_string().contains("No space left"));

            std::fs::remove_file(disk.join("ballast")).unwrap();
            let next = put(&store, "next", "2").await;
            let keys: Vec<_> =
                store.snapshot().await.unwrap().entries.into_iter().map(|entry| entry.key).collect();
            assert_eq!(keys, ["kept", "next"]);
            assert_eq!(watched(&store, kept, 1).await.unwrap()[0].revision, next);
        });
        run(&["umount", disk.to_str().unwrap()]);
    });
}

#[test]
fn a_watch_on_etcd_passes_the_revisions_of_other_users() {
    isolated(|| {
        let server = EtcdServer::start();
        block_on(async {
            let store = Etcd::new(&[server.url()], &Default::default());
            let mut other = etcd_client::Client::connect([server.url()], None).await.unwrap();
            other.put("/registry/pods/a", "1", None).await.unwrap();
            let foreign = Batch { revision: store.revision().await.unwrap(), changes: vec![] };
            assert_eq!(watched(&store, Revision(1), 1).await, Ok(vec![foreign]));
            assert_eq!(store.snapshot().await.unwrap().entries, []);
        });
    });
}
