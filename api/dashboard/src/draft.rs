//! Shows the diff of a text, and applies exactly that diff.
//!
//! Each object of a diff comes with its basis: a hash of all that decides what a write of it does. An apply brings
//! those back, and writes nothing unless every one still holds. Each write then names the resource version at which
//! its basis was checked, so no change can come between the check and the write. A change of status alone is no
//! conflict. Objects are written one by one, so the answer says what became of each.

use anyhow::{Context, Result, anyhow, ensure};
use hearth_client::write::is_conflict;
use hearth_manifests::{Change, Declared, Kinds, LAST_APPLIED, Origin, declarable, rehearse, stage};
use hearth_types::{Digest, labels, manifest};
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::actions::explain;
use crate::edit::Edit;

/// Stands for a file's name in messages.
const PASTED: &str = "manifest";
/// How often a write is tried that keeps losing to writes of the status.
const MOST_TRIES: usize = 10;

/// What the page sends.
#[derive(Deserialize)]
pub struct Draft {
    text: String,
    /// If the text is an edit: its object as it was opened. Otherwise the text is applied as `hearth apply` would.
    original: Option<Edit>,
    /// For an apply: the bases of the diff that the user saw.
    #[serde(default)]
    bases: Vec<Digest>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "objects", rename_all = "camelCase")]
pub enum Report {
    Diff(Vec<Planned>),
    /// Nothing was written, since the diff that was shown is out of date. This is the new one.
    Conflict(Vec<Planned>),
    Result(Vec<Written>),
}

#[derive(Serialize)]
struct Subject {
    kind: String,
    namespace: Option<String>,
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    #[serde(flatten)]
    subject: Subject,
    result: &'static str,
    diff: String,
    basis: Digest,
    /// The GitSync that has applied it, as `NAMESPACE/NAME`.
    synced_by: Option<String>,
    /// The fields of an edit that someone else has changed too since it was opened.
    clashes: Vec<String>,
}

#[derive(Serialize)]
pub struct Written {
    #[serde(flatten)]
    subject: Subject,
    /// As in a diff, or `failed`, or `skipped` for those after a failure.
    result: &'static str,
    failure: Option<String>,
    /// What an edit has made of its object.
    object: Option<Value>,
}

pub async fn diff(client: &Client, namespace: &str, draft: &Draft) -> Result<Report> {
    let kinds = Kinds::discover(client).await?;
    let mut objects = draft.objects(namespace, &kinds)?;
    Ok(Report::Diff(draft.plan(client, &mut objects).await?))
}

pub async fn apply(client: &Client, namespace: &str, draft: &Draft) -> Result<Report> {
    let kinds = Kinds::discover(client).await?;
    let mut objects = draft.objects(namespace, &kinds)?;
    let plan = draft.plan(client, &mut objects).await?;
    if !plan.iter().map(|planned| &planned.basis).eq(&draft.bases) {
        return Ok(Report::Conflict(plan));
    }

    let mut results = Vec::new();
    let mut has_failed = false;
    for (declared, basis) in objects.iter().zip(&draft.bases) {
        let mut written =
            Written { subject: subject(declared), result: "skipped", failure: None, object: None };
        if !has_failed {
            match draft.write(client, declared, basis).await {
                Ok(Some(change)) => {
                    written.result = change.verdict();
                    written.object = draft.original.is_some().then_some(change.after);
                }
                Ok(None) if results.is_empty() => {
                    return Ok(Report::Conflict(draft.plan(client, &mut objects.clone()).await?));
                }
                Ok(None) => written.fail("it has changed since the diff was made".into()),
                Err(error) => written.fail(explain(&error)),
            }
            has_failed = written.failure.is_some();
        }
        results.push(written);
    }
    Ok(Report::Result(results))
}

impl Written {
    fn fail(&mut self, why: String) {
        self.result = "failed";
        self.failure = Some(why);
    }
}

impl Draft {
    /// In the order in which they are applied.
    fn objects(&self, namespace: &str, kinds: &Kinds) -> Result<Vec<Declared>> {
        let origin = |line| Origin { file: PASTED.into(), line };
        let documents = manifest::parse(self.text.as_bytes())
            .map_err(|error| anyhow!("{}: {}", origin(error.line), error.cause))?;
        ensure!(!documents.is_empty(), "there are no objects in the manifest");
        let kinds = &kinds.with_those_of(documents.iter().map(|document| &document.object));
        let mut objects = Vec::new();
        for manifest::Document { line, object } in documents {
            objects
                .push(Declared::new(origin(line), object, namespace, kinds).with_context(|| origin(line))?);
        }
        objects.sort_by_key(|declared| stage(&declared.kind.name()));
        if let Some(edit) = &self.original {
            edit.check_text(&objects)?;
        }
        Ok(objects)
    }

    /// Has the server try each object, and store none.
    async fn plan(&self, client: &Client, objects: &mut [Declared]) -> Result<Vec<Planned>> {
        // Before the dry runs: a basis that is older than its diff gives a conflict, and a newer one would hide it.
        let mut lives = Vec::new();
        for declared in &*objects {
            lives.push(read(client, declared).await?);
        }
        let mut clashes = Vec::new();
        let changes = match &self.original {
            None => rehearse(client, objects).await?,
            Some(edit) => {
                let declared = &objects[0];
                let live = edit.same_object(lives[0].as_ref())?;
                clashes = edit.clashes(declared, live);
                vec![edit.rehearse(client, declared, live).await.with_context(|| declared.origin.clone())?]
            }
        };
        let planned = objects.iter().zip(lives).zip(changes).map(|((declared, live), change)| Planned {
            subject: subject(declared),
            result: change.verdict(),
            basis: basis(declared, live.as_ref(), change.before.as_ref()),
            synced_by: live.as_ref().and_then(|live| annotation(live, labels::GIT_SYNC)).map(String::from),
            clashes: clashes.clone(),
            diff: change.into_diff(declared),
        });
        Ok(planned.collect())
    }

    /// `None` if `shown` is not the object's basis any longer.
    async fn write(&self, client: &Client, declared: &Declared, shown: &Digest) -> Result<Option<Change>> {
        let mut tries = 0;
        loop {
            let live = read(client, declared).await?;
            if basis(declared, live.as_ref(), live.as_ref().map(declarable).as_ref()) != *shown {
                return Ok(None);
            }
            let written = match &self.original {
                Some(edit) => edit.write(client, declared, edit.same_object(live.as_ref())?).await,
                None => hearth_manifests::apply_over(client, declared, live).await,
            };
            tries += 1;
            match written {
                Err(error) if is_conflict(&error) && tries < MOST_TRIES => {}
                written => return written.map(Some).with_context(|| declared.origin.clone()),
            }
        }
    }
}

async fn read(client: &Client, declared: &Declared) -> Result<Option<Value>> {
    let api = declared.kind.api(client, Some(&declared.namespace));
    let live = api.get_opt(&declared.name).await.with_context(|| declared.origin.clone())?;
    Ok(live.map(|live| json!(live)))
}

/// `before` is the object as the diff shows it. `live` adds what a diff leaves out.
fn basis(declared: &Declared, live: Option<&Value>, before: Option<&Value>) -> Digest {
    let uid = live.map(|live| &live["metadata"]["uid"]);
    let last_applied = live.and_then(|live| annotation(live, LAST_APPLIED));
    Digest::of(json!([declared.object, declared.namespace, uid, last_applied, before]).to_string().as_bytes())
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn subject(declared: &Declared) -> Subject {
    Subject {
        kind: declared.kind_name().into(),
        namespace: declared.kind.is_namespaced.then(|| declared.namespace.clone()),
        name: declared.name.clone(),
    }
}
