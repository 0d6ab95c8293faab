//! An HTTP client that can be kept from some addresses, whichever name or redirect leads to them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, RequestBuilder, Response, Url, redirect};

use crate::Error;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const SILENCE_DEADLINE: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 10;
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);

/// Says why an address must not be connected to.
pub type Judge = Arc<dyn Fn(IpAddr) -> Result<(), String> + Send + Sync>;

#[derive(Clone)]
pub struct Web {
    pub(crate) client: Client,
    judge: Option<Judge>,
}

struct Judging(Judge);

impl Resolve for Judging {
    fn resolve(&self, name: Name) -> Resolving {
        let judge = self.0.clone();
        Box::pin(async move {
            let found = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            found.iter().try_for_each(|each| judge(each.ip().to_canonical()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// An address that is written in a URL is never looked up.
fn judge_written(judge: Option<&Judge>, url: &Url) -> Result<(), String> {
    let written = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    judge.zip(written).map_or(Ok(()), |(judge, address)| judge(address.to_canonical()))
}

impl Web {
    pub fn new(takes_any_certificate: bool, judge: Option<Judge>) -> Result<Self, Error> {
        let of_redirects = judge.clone();
        let follow =
            move |attempt: redirect::Attempt<'_>| match judge_written(of_redirects.as_ref(), attempt.url()) {
                Err(why) => attempt.error(why),
                Ok(()) => redirect::Policy::limited(MOST_REDIRECTS).redirect(attempt),
            };
        let mut builder = Client::builder()
            .user_agent(concat!("hearth/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            .read_timeout(SILENCE_DEADLINE)
            .redirect(redirect::Policy::custom(follow))
            .tls_danger_accept_invalid_certs(takes_any_certificate);
        if let Some(judge) = &judge {
            builder = builder.dns_resolver(Judging(judge.clone()));
        }
        Ok(Self { client: builder.build().map_err(|error| unreachable("any server", error))?, judge })
    }

    pub async fn get(&self, url: Url, most_bytes: usize) -> Result<Bytes, Error> {
        let who = "the server";
        let response = self.send(self.client.get(url))?.await.map_err(|error| unreachable(who, error))?;
        read(accepted(who, response)?, most_bytes).await
    }

    pub(crate) fn send(
        &self,
        request: RequestBuilder,
    ) -> Result<impl Future<Output = reqwest::Result<Response>> + use<>, Error> {
        let request = request.build().map_err(|error| unreachable("the server", error))?;
        judge_written(self.judge.as_ref(), request.url()).map_err(Error::Failed)?;
        Ok(self.client.execute(request))
    }
}

pub async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>, Error> {
    response.chunk().await.map_err(|error| unreachable("its registry", error))
}

pub async fn read(mut response: Response, most_bytes: usize) -> Result<Bytes, Error> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > most_bytes {
            return Err(Error::TooLarge(most_bytes));
        }
    }
    Ok(bytes.into())
}

pub(crate) fn unreachable(who: &str, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::Failed(format!("cannot reach {who}: {}", causes.last().unwrap_or(&error)))
}

pub(crate) fn accepted(who: &str, response: Response) -> Result<Response, Error> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::NOT_FOUND => Err(Error::NotFound),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::Denied),
        _ => Err(trouble(who, &response)),
    }
}

pub(crate) fn trouble(who: &str, response: &Response) -> Error {
    let message = format!("{who} answered with the status {}", response.status().as_u16());
    let asked = response.headers().get(header::RETRY_AFTER).and_then(|value| wait_of(value.to_str().ok()?));
    match asked.or((response.status() == StatusCode::TOO_MANY_REQUESTS).then_some(DEFAULT_WAIT)) {
        Some(wait) => Error::Throttled(message, wait.min(LONGEST_WAIT)),
        None => Error::Failed(message),
    }
}

/// `Retry-After` has seconds, or a date.
fn wait_of(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(Timestamp::now()).try_into().ok()
        }
    }
}
