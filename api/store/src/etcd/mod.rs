//! The store on etcd. It uses nothing that etcd 3.4.16 lacks or gets wrong, such as progress requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, Identity, KeyValue,
    KvClient, ResponseHeader, TlsOptions, TxnOp, WatchClient, WatchOptions, WatchResponse,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Batch, Change, Commit, Entry, PREFIX, Result, Revision, Snapshot, Store, StoreError, Txn, Watch,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// For a read that another member could answer.
const FAILOVER_DEADLINE: Duration = Duration::from_millis(1500);
/// etcd hangs up on a client that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_ENTRIES: i64 = 1000;
/// The first key after everything under [`PREFIX`].
const PREFIX_END: &str = "/hearth/v10";

/// As PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    /// Our certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// It keeps to one member until that fails. A balancer would go on sending a share of all requests to one that is cut off.
pub struct Etcd {
    members: Vec<Member>,
    /// Counts failovers, and so names the member in use.
    turn: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Member {
    kv: KvClient,
    watch: WatchClient,
}

impl Etcd {
    pub async fn connect(urls: &[String], tls: Option<&EtcdTls>) -> Result<Self> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(PING_TIMEOUT)
            .with_keep_alive(PING_INTERVAL, PING_TIMEOUT)
            // A member that is cut off from its leader would otherwise leave our watch silent.
            .with_require_leader(true);
        if let Some(EtcdTls { authority, identity }) = tls {
            let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(authority));
            options = options.with_tls(
                identity
                    .iter()
                    .fold(tls, |tls, (certificate, key)| tls.identity(Identity::from_pem(certificate, key))),
            );
        }
        let mut members = Vec::new();
        for url in urls {
            let client = Client::connect([url], Some(options.clone())).await.map_err(translate)?;
            members.push(Member {
                kv: client.kv_client().max_decoding_message_size(usize::MAX),
                watch: client.watch_client().max_decoding_message_size(usize::MAX),
            });
        }
        Ok(Self { members, turn: Arc::default() })
    }

    /// Asks the member in use. If that fails, the next request goes to another.
    async fn once<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        deadline: Duration,
        ask: impl FnOnce(Member) -> F,
    ) -> Result<T> {
        let turn = self.turn.load(Relaxed);
        let answer = match tokio::time::timeout(
            deadline,
            ask(self.members[turn % self.members.len()].clone()),
        )
        .await
        {
            Ok(answer) => answer.map_err(translate),
            Err(_) => Err(StoreError::Unavailable(format!("etcd did not answer within {deadline:?}"))),
        };
        answer.inspect_err(|error| move_on(&self.turn, turn, error))
    }

    /// For what is safe to repeat: each other member gets a short while, and the last as long as it needs.
    async fn any<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        ask: impl Fn(Member) -> F,
    ) -> Result<T> {
        for _ in 1..self.members.len() {
            match self.once(FAILOVER_DEADLINE, &ask).await {
                Err(StoreError::Unavailable(_)) => {}
                answer => return answer,
            }
        }
        self.once(DEADLINE, ask).await
    }

    async fn range(&self, key: &[u8], options: GetOptions) -> Result<etcd_client::GetResponse> {
        let options = &options;
        self.any(|mut member| async move { member.kv.get(key, Some(options.clone())).await }).await
    }
}

/// Of all who fail on one member, only the first moves on.
fn move_on(current: &AtomicUsize, turn: usize, error: &StoreError) {
    if matches!(error, StoreError::Unavailable(_)) {
        let _ = current.compare_exchange(turn, turn + 1, Relaxed, Relaxed);
    }
}

#[async_trait]
impl Store for Etcd {
    async fn revision(&self) -> Result<Revision> {
        revision_of(self.range(PREFIX.as_bytes(), GetOptions::new().with_count_only()).await?.header())
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.range(absolute(key).as_bytes(), GetOptions::new()).await?.take_kvs().pop().and_then(entry))
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        let revision = self.revision().await?;
        let (mut entries, mut start) = (Vec::new(), PREFIX.as_bytes().to_vec());
        loop {
            let options = GetOptions::new().with_range(PREFIX_END).with_limit(PAGE_ENTRIES);
            let mut page = self.range(&start, options.with_revision(revision.0 as i64)).await?;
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
        let check_value =
            |(key, value): (String, bytes::Bytes)| Compare::value(absolute(&key), CompareOp::Equal, value);
        let change = |Change { key, value }| match value {
            Some(value) => TxnOp::put(absolute(&key), value, None),
            None => TxnOp::delete(absolute(&key), None),
        };
        let txn = etcd_client::Txn::new()
            .when(
                txn.checks
                    .into_iter()
                    .map(check)
                    .chain(txn.value_checks.into_iter().map(check_value))
                    .collect::<Vec<_>>(),
            )
            .and_then(txn.changes.into_iter().map(change).collect::<Vec<_>>());
        let response = self.once(DEADLINE, |mut member| async move { member.kv.txn(txn).await }).await?;
        let revision = revision_of(response.header())?;
        Ok(if response.succeeded() { Commit::Done(revision) } else { Commit::Conflict(revision) })
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        // All keys, so that the watch reaches every revision that `revision` can return. And from `after`
        // itself: from the next, a compaction at exactly that revision would swallow its deletes (etcd#18089).
        let options = WatchOptions::new().with_all_keys().with_start_revision(after.0.max(1) as i64);
        let options = &options;
        let responses =
            self.any(|mut member| async move { member.watch.watch("", Some(options.clone())).await }).await?;
        let (current, turn) = (self.turn.clone(), self.turn.load(Relaxed));
        let watch = stream::try_unfold(responses, move |mut responses| async move {
            let response = responses.message().await.map_err(translate)?;
            let response = response.ok_or_else(|| StoreError::Unavailable("etcd ended the watch".into()))?;
            let batches = batches(&response)?.into_iter().filter(move |batch| batch.revision > after);
            Ok(Some((stream::iter(batches.map(Ok)), responses)))
        });
        // A watch on a member that others have found dead would be silent until a ping fails.
        let turns = self.turn.clone();
        let is_left = async move {
            while turns.load(Relaxed) == turn {
                tokio::time::sleep(FAILOVER_DEADLINE / 4).await;
            }
        };
        let left = stream::iter([Err(StoreError::Unavailable("its watch moves to another member".into()))]);
        let watch = watch.try_flatten().inspect_err(move |error| move_on(&current, turn, error));
        Ok(if self.members.len() > 1 { watch.take_until(is_left).chain(left).boxed() } else { watch.boxed() })
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        match self
            .once(DEADLINE, |mut member| async move { member.kv.compact(revision.0 as i64, None).await })
            .await
        {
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
