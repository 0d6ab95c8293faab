//! The store on etcd. It uses nothing that etcd 3.4.16 lacks or gets wrong, such as progress requests.

use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, KeyValue, KvClient, ResponseHeader,
    TxnOp, WatchClient, WatchOptions, WatchResponse,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Batch, Change, Commit, Entry, PREFIX, Result, Revision, Snapshot, Store, StoreError, Txn, Watch,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// etcd hangs up on a client that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_ENTRIES: i64 = 1000;
/// The first key after everything under [`PREFIX`].
const PREFIX_END: &str = "/hearth/v10";

pub struct Etcd {
    kv: KvClient,
    watch: WatchClient,
}

impl Etcd {
    pub async fn connect(urls: &[String]) -> Result<Self> {
        let options = ConnectOptions::new()
            .with_connect_timeout(PING_TIMEOUT)
            .with_keep_alive(PING_INTERVAL, PING_TIMEOUT)
            // A member that is cut off from its leader would otherwise leave our watch silent.
            .with_require_leader(true);
        let client = answer(Client::connect(urls, Some(options))).await?;
        Ok(Self {
            kv: client.kv_client().max_decoding_message_size(usize::MAX),
            watch: client.watch_client().max_decoding_message_size(usize::MAX),
        })
    }
}

#[async_trait]
impl Store for Etcd {
    async fn revision(&self) -> Result<Revision> {
        let response = answer(self.kv.clone().get(PREFIX, Some(GetOptions::new().with_count_only()))).await?;
        revision_of(response.header())
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let mut response = answer(self.kv.clone().get(absolute(key), None)).await?;
        Ok(response.take_kvs().pop().and_then(entry))
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        let revision = self.revision().await?;
        let (mut entries, mut start) = (Vec::new(), PREFIX.as_bytes().to_vec());
        loop {
            let options = GetOptions::new().with_range(PREFIX_END).with_limit(PAGE_ENTRIES);
            let mut page =
                answer(self.kv.clone().get(start, Some(options.with_revision(revision.0 as i64)))).await?;
            let next = page.kvs().last().filter(|_| page.more()).map(|last| [last.key(), b"\0"].concat());
            entries.extend(page.take_kvs().into_iter().filter_map(entry));
            match next {
                Some(next) => start = next,
                None => return Ok(Snapshot { revision, entries }),
            }
        }
    }

    async fn commit(&self, txn: Txn) -> Result<Commit> {
        let check = |(key, revision): (String, Option<Revision>)| {
            Compare::mod_revision(absolute(&key), CompareOp::Equal, revision.unwrap_or_default().0 as i64)
        };
        let change = |Change { key, value }| match value {
            Some(value) => TxnOp::put(absolute(&key), value, None),
            None => TxnOp::delete(absolute(&key), None),
        };
        let txn = etcd_client::Txn::new()
            .when(txn.checks.into_iter().map(check).collect::<Vec<_>>())
            .and_then(txn.changes.into_iter().map(change).collect::<Vec<_>>());
        let response = answer(self.kv.clone().txn(txn)).await?;
        let revision = revision_of(response.header())?;
        Ok(if response.succeeded() { Commit::Done(revision) } else { Commit::Conflict(revision) })
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        // All keys, so that the watch reaches every revision that `revision` can return. And from `after`
        // itself: from the next, a compaction at exactly that revision would swallow its deletes (etcd#18089).
        let options = WatchOptions::new().with_all_keys().with_start_revision(after.0.max(1) as i64);
        let responses = answer(self.watch.clone().watch("", Some(options))).await?;
        let watch = stream::try_unfold(responses, move |mut responses| async move {
            let response = responses.message().await.map_err(translate)?;
            let response = response.ok_or_else(|| StoreError::Unavailable("etcd ended the watch".into()))?;
            let batches = batches(&response)?.into_iter().filter(move |batch| batch.revision > after);
            Ok(Some((stream::iter(batches.map(Ok)), responses)))
        });
        Ok(watch.try_flatten().boxed())
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        match answer(self.kv.clone().compact(revision.0 as i64, None)).await {
            Ok(_) | Err(StoreError::Compacted) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// etcd never splits a revision over two responses, unless it is asked to.
fn batches(response: &WatchResponse) -> Result<Vec<Batch>> {
    if response.compact_revision() != 0 {
        return Err(StoreError::Compacted);
    }
    if response.canceled() {
        return Err(StoreError::Unavailable(format!(
            "etcd cancelled the watch: {}",
            response.cancel_reason()
        )));
    }
    let events: Vec<_> =
        response.events().iter().filter_map(|event| Some((event.event_type(), event.kv()?))).collect();
    let change = |(kind, kv): &(EventType, &KeyValue)| {
        let value = (*kind == EventType::Put).then(|| kv.value().to_vec().into());
        Some(Change { key: relative(kv.key())?, value })
    };
    let batch = |events: &[(EventType, &KeyValue)]| Batch {
        revision: Revision(events[0].1.mod_revision() as u64),
        changes: events.iter().filter_map(change).collect(),
    };
    Ok(events.chunk_by(|a, b| a.1.mod_revision() == b.1.mod_revision()).map(batch).collect())
}

fn absolute(key: &str) -> String {
    format!("{PREFIX}{key}")
}

fn relative(key: &[u8]) -> Option<String> {
    Some(str::from_utf8(key).ok()?.strip_prefix(PREFIX)?.to_owned())
}

fn entry(kv: KeyValue) -> Option<Entry> {
    let revision = Revision(kv.mod_revision() as u64);
    let (key, value) = kv.into_key_value();
    Some(Entry { key: relative(&key)?, value: value.into(), revision })
}

fn revision_of(header: Option<&ResponseHeader>) -> Result<Revision> {
    let header = header.ok_or_else(|| StoreError::Unavailable("etcd's answer has no revision".into()))?;
    Ok(Revision(header.revision() as u64))
}

async fn answer<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(answer) => answer.map_err(translate),
        Err(_) => Err(StoreError::Unavailable(format!("etcd did not answer within {DEADLINE:?}"))),
    }
}

fn translate(error: etcd_client::Error) -> StoreError {
    match error {
        etcd_client::Error::GRpcStatus(status) if status.message().ends_with("has been compacted") => {
            StoreError::Compacted
        }
        etcd_client::Error::GRpcStatus(status) => {
            StoreError::Unavailable(format!("etcd: {}", status.message()))
        }
        other => StoreError::Unavailable(format!("etcd: {other}")),
    }
}
