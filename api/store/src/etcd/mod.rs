//! The store on etcd. It uses nothing that etcd 3.4.16 lacks or gets wrong, such as progress requests.

mod watch;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, GetOptions, Identity, KeyValue, KvClient,
    ResponseHeader, TlsOptions, TxnOp, WatchClient,
};
use tokio::sync::OnceCell;
use tonic::Code;

use self::watch::Progress;
use crate::{Change, Commit, Entry, PREFIX, Result, Revision, Store, StoreError, Txn, Watch};

const DEADLINE: Duration = Duration::from_secs(10);
/// For a read that another member could answer.
const FAILOVER_DEADLINE: Duration = Duration::from_millis(1500);
/// etcd hangs up on a client that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_ENTRIES: i64 = 1000;
/// The first key after everything under [`PREFIX`].
const PREFIX_END: &str = "/hearth/v10";

/// How to get into etcd.
#[derive(Default)]
pub struct EtcdAccess {
    pub tls: Option<EtcdTls>,
    /// A user's name and password.
    pub login: Option<(String, String)>,
}

/// As PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    /// Our certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// It keeps to one member until that fails. A balancer would go on sending a share of all requests to one that is cut off.
pub struct Etcd {
    /// Each is connected when it is first needed, since a login needs that member to be up.
    members: Vec<(String, OnceCell<Member>)>,
    options: ConnectOptions,
    /// Counts failovers, and so names the member in use.
    turn: Arc<AtomicUsize>,
    progress: Arc<Progress>,
}

#[derive(Clone)]
struct Member {
    kv: KvClient,
    watch: WatchClient,
}

impl Etcd {
    pub fn new(urls: &[String], access: &EtcdAccess) -> Self {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(PING_TIMEOUT)
            .with_keep_alive(PING_INTERVAL, PING_TIMEOUT)
            // A member that is cut off from its leader would otherwise leave our watch silent.
            .with_require_leader(true);
        if let Some(EtcdTls { authority, identity }) = &access.tls {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(authority));
            if let Some((certificate, key)) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        if let Some((user, password)) = &access.login {
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        let members = urls.iter().map(|url| (url.clone(), OnceCell::new())).collect();
        Self { members, options, turn: Arc::default(), progress: Arc::default() }
    }

    async fn member(&self, turn: usize) -> Result<Member, etcd_client::Error> {
        let (url, member) = &self.members[turn % self.members.len()];
        let connect = || async {
            Client::connect([url], Some(self.options.clone())).await.map(|client| Member {
                kv: client.kv_client().max_decoding_message_size(usize::MAX),
                watch: client.watch_client().max_decoding_message_size(usize::MAX),
            })
        };
        member.get_or_try_init(connect).await.cloned()
    }

    /// Asks the member in use. If that fails, the next request goes to another.
    async fn once<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        deadline: Duration,
        ask: impl FnOnce(Member) -> F,
    ) -> Result<T> {
        let turn = self.turn.load(Relaxed);
        let request = async { ask(self.member(turn).await?).await };
        let answer = match tokio::time::timeout(deadline, request).await {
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

    /// Whether it has, or may have, keys that are not ours.
    async fn is_shared(&self) -> Result<bool> {
        for (start, end) in [("\0", PREFIX), (PREFIX_END, "\0")] {
            let first_key = &GetOptions::new().with_range(end).with_keys_only().with_limit(1);
            let found = self.any(|mut member| async move {
                if_permitted(member.kv.get(start, Some(first_key.clone())).await)
            });
            if found.await?.is_none_or(|found| found.count() > 0) {
                return Ok(true);
            }
        }
        Ok(self.progress.has_seen_others())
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
        let revision =
            revision_of(self.range(PREFIX.as_bytes(), GetOptions::new().with_count_only()).await?.header())?;
        self.progress.promise(revision);
        Ok(revision)
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.range(absolute(key).as_bytes(), GetOptions::new()).await?.take_kvs().pop().and_then(entry))
    }

    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision> {
        let revision = self.revision().await?;
        let mut start = PREFIX.as_bytes().to_vec();
        loop {
            let options = GetOptions::new().with_range(PREFIX_END).with_limit(PAGE_ENTRIES);
            let mut page = self.range(&start, options.with_revision(revision.0 as i64)).await?;
            let next = page.kvs().last().filter(|_| page.more()).map(|last| [last.key(), b"\0"].concat());
            take(page.take_kvs().into_iter().filter_map(entry).collect());
            match next {
                Some(next) => start = next,
                None => return Ok(revision),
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
        self.progress.promise(revision);
        Ok(if response.succeeded() { Commit::Done(revision) } else { Commit::Conflict(revision) })
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        self.follow(after).await
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        // It would take everyone's history, so it is left to whoever runs etcd.
        if self.is_shared().await? {
            static SAID: Once = Once::new();
            SAID.call_once(|| tracing::info!("etcd is not Hearth's alone, so Hearth does not compact it; give it --auto-compaction-retention"));
            return Ok(());
        }
        let compact = |mut member: Member| async move {
            if_permitted(member.kv.compact(revision.0 as i64, None).await)
        };
        match self.once(DEADLINE, compact).await {
            Ok(_) | Err(StoreError::Compacted) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn if_permitted<T>(answer: Result<T, etcd_client::Error>) -> Result<Option<T>, etcd_client::Error> {
    match answer {
        Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::PermissionDenied => Ok(None),
        answer => answer.map(Some),
    }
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
        // Its code is also that of too many requests.
        etcd_client::Error::GRpcStatus(status) if status.message().ends_with("database space exceeded") => {
            StoreError::OverQuota
        }
        etcd_client::Error::GRpcStatus(status) => {
            StoreError::Unavailable(format!("etcd: {}", status.message()))
        }
        other => StoreError::Unavailable(format!("etcd: {other}")),
    }
}
