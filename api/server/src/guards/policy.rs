//! Holds what is written in a namespace to its NamespacePolicy.
//!
//! What can be seen in the object is refused here, with its path. The rest, such as the base of a build, only the Machine's host can
//! see. So each Placement carries the policy, and that has the last word.

use hearth_store::Txn;
use hearth_types::machine::{HOST_IMAGE, Isolation};
use hearth_types::validation::Problems;
use hearth_types::{
    App, Duration, Image, Machine, NamespacePolicy, NamespacePolicySpec, Placement, Snapshot, Task,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::Identity;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};
use crate::registry::Change;

/// Where a kind says what its Machines are to be, and what it calls their image there.
fn template_of(resource: &Names) -> Option<(&'static str, &'static str)> {
    if resource.is::<Machine>() {
        Some(("/spec", "image"))
    } else if resource.is::<App>() || resource.is::<Task>() {
        Some(("/spec/template", "image"))
    } else if resource.is::<Image>() {
        Some(("/spec", "from"))
    } else if resource.is::<Snapshot>() {
        Some(("/status/source", "image"))
    } else {
        None
    }
}

pub fn uses_host_image(resource: &Names, object: &Value) -> bool {
    template_of(resource)
        .and_then(|(path, image)| object.pointer(path)?.get(image))
        .is_some_and(|image| image == HOST_IMAGE)
}

/// Who writes an object of which kind, and where.
struct Writer<'a> {
    identity: &'a Identity,
    kind: &'a Names,
    namespace: &'a str,
}

/// For a kind that says what Machines are to be, or for a new Placement. Only what the write changes is judged, so what a later
/// policy forbids can still be looked after.
pub fn enforce(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    if change.subresource.is_some() || !change.changes_spec() {
        return Ok(txn);
    }
    let writer = &Writer { identity: change.identity, kind: change.kind, namespace: change.key.namespace() };
    let stored = change.stored;
    let object = &mut *change.object;
    let (txn, policy) = read(txn, state, writer.namespace)?;
    let mut problems = Problems::default();
    if writer.kind.is::<Placement>() && policy != NamespacePolicySpec::default() {
        object["spec"]["policy"] = json!(policy);
    }
    if !writer.identity.is_ours() {
        judge_template(&policy, writer, object, stored, &mut problems);
    }
    if writer.kind.is::<Machine>() && !matches!(writer.identity, Identity::Part("app")) {
        limit_lifetime(&policy, writer, object, stored, &mut problems);
    }
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    problems.into_result().map_err(|problems| ApiError::invalid(writer.kind, name, &problems))?;
    Ok(txn)
}

/// The same for a Pod or a template of one, whose spec is at this JSON pointer. Hearth's own writes are judged too, since
/// a template can be older than the policy.
pub fn enforce_on_pods(txn: Txn, state: &State, change: &Change<'_>, pointer: &str) -> Result<Txn> {
    let namespace = change.key.namespace();
    let (txn, policy) = read(txn, state, namespace)?;
    let spec = change.object.pointer(pointer).unwrap_or(&Value::Null);
    let mut problems = Problems::default();
    problems.within(pointer[1..].replace('/', "."), |problems| {
        let isolation =
            if spec["runtimeClassName"] == "microvm" { Isolation::MicroVM } else { Isolation::Container };
        if let Err(why) = policy.check_isolation(namespace, isolation) {
            problems.forbidden("runtimeClassName", why);
        }
        for list in ["initContainers", "containers"] {
            problems.each(
                list,
                spec[list].as_array().map_or(&[], Vec::as_slice),
                |container: &Value, problems| {
                    if container["image"] == HOST_IMAGE
                        && let Err(why) = policy.check_host_image(namespace)
                    {
                        problems.forbidden("image", why);
                    }
                },
            );
        }
    });
    problems
        .into_result()
        .map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))?;
    Ok(txn)
}

fn read(txn: Txn, state: &State, namespace: &str) -> Result<(Txn, NamespacePolicySpec)> {
    let policies = &Names::of::<NamespacePolicy>();
    let key = Key::new("", namespace);
    let found = state.get(policies, &key);
    let policy = match &found {
        Some(found) => found.typed::<NamespacePolicy>()?.spec,
        None => NamespacePolicySpec::default(),
    };
    Ok((txn.check(layout::object_key(policies, &key), found.map(|found| found.revision)), policy))
}

fn judge_template(
    policy: &NamespacePolicySpec,
    writer: &Writer<'_>,
    object: &Value,
    stored: Option<&Value>,
    problems: &mut Problems,
) {
    let Some((path, image)) = template_of(writer.kind) else { return };
    let field = |name: &str| format!("{}.{name}", path[1..].replace('/', "."));
    let uses_host = |object: &Value| uses_host_image(writer.kind, object);
    if uses_host(object)
        && !stored.is_some_and(uses_host)
        && let Err(why) = policy.check_host_image(writer.namespace)
    {
        problems.forbidden(field(image), why);
    }
    // An Image that names none may run nothing at all, and a Snapshot's Machine has the Snapshot's.
    let isolation_of = |object: &Value| {
        let template = object.pointer(path)?;
        let has_default = !writer.kind.is::<Image>() && template["snapshotRef"].is_null();
        Isolation::deserialize(&template["isolation"]).ok().or(has_default.then(Isolation::default))
    };
    if let Some(isolation) = isolation_of(object)
        && stored.and_then(isolation_of) != Some(isolation)
        && let Err(why) = policy.check_isolation(writer.namespace, isolation)
    {
        problems.forbidden(field("isolation"), why);
    }
}

fn limit_lifetime(
    policy: &NamespacePolicySpec,
    writer: &Writer<'_>,
    machine: &mut Value,
    stored: Option<&Value>,
    problems: &mut Problems,
) {
    let Some(longest) = &policy.max_lifetime else { return };
    let lifetime_of = |machine: &Value| {
        Duration::deserialize(&machine["spec"]["lifetime"]["max"]).ok().map(|max| max.get())
    };
    let wanted = lifetime_of(machine);
    let had = stored.map(lifetime_of);
    // One that had no end, or a later one, has lost nothing to this write.
    if had.is_some_and(|had| had.is_none_or(|had| wanted.is_some_and(|wanted| wanted <= had))) {
        return;
    }
    match wanted {
        Some(wanted) if wanted <= longest.get() => {}
        Some(_) if !writer.identity.is_ours() => {
            let why = format_args!("the NamespacePolicy {} allows at most {longest}", writer.namespace);
            problems.forbidden("spec.lifetime.max", why);
        }
        // Never shorter than it had, which could delete it at once.
        None if had.flatten() > Some(longest.get()) => {
            machine["spec"]["lifetime"]["max"] =
                stored.map(|stored| stored["spec"]["lifetime"]["max"].clone()).into();
        }
        _ => machine["spec"]["lifetime"]["max"] = json!(longest),
    }
}
