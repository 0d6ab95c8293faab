//! What is added to an object as it is sent, from what is stored. None of it may make an object differ that a commit has left alone.

use std::borrow::Cow;

use hearth_compose::marks;
use hearth_manifests::Declared;
use hearth_types::condition::Standing;
use hearth_types::kubernetes::container::BUILT_IMAGE_PREFIX;
use hearth_types::labels::{CHANGE_CAUSE, COMMIT};
use serde_json::Value;

use super::live::Live;
use super::revision::{Id, Wanted};

const POD: &str = "/spec/template/spec";

/// The Image that a compose service is still to be given a build of.
pub fn unbuilt(id: &Id, wanted: &Wanted) -> Option<Id> {
    let image = wanted.declared.object.pointer(POD)?["containers"][0]["image"].as_str()?;
    let name = image.strip_prefix(BUILT_IMAGE_PREFIX).filter(|name| !name.contains('@'))?;
    Some(Id::new("Image", &id.namespace, name))
}

pub fn outgoing<'a>(id: &Id, wanted: &'a Wanted, live: &Live) -> Cow<'a, Declared> {
    let mut declared = Cow::Borrowed(&wanted.declared);
    let stored = live.get(id);
    if let Some(cause) = wanted.cause.as_ref().or(stored.and_then(|seen| seen.cause.as_ref())) {
        let annotations = &mut declared.to_mut().object["metadata"]["annotations"];
        if let Some(annotations) = annotations.as_object_mut() {
            annotations.insert(COMMIT.into(), cause.commit.as_str().into());
            annotations.entry(CHANGE_CAUSE).or_insert(cause.subject.as_str().into());
        }
    }
    // Its name says what it builds, so a later commit would give the same. One that has failed gets another try.
    if wanted.declared.object["metadata"]["labels"][marks::SERVICE].is_string()
        && let Some(seen) = stored
            .filter(|seen| seen.outcome.as_ref().is_none_or(|outcome| outcome.standing != Standing::Stalled))
        && let Some(commit) = &seen.source_ref
        && let Some(reference) = declared.to_mut().object.pointer_mut("/spec/source/git/ref")
    {
        *reference = commit.as_str().into();
    }
    if let Some(image) = unbuilt(id, wanted) {
        // A Job's template cannot change.
        let of_job = stored.and_then(|seen| seen.build.as_ref());
        if let Some(build) = of_job.or(live.get(&image).and_then(|seen| seen.build.as_ref()))
            && let Some(pod) = declared.to_mut().object.pointer_mut(POD)
        {
            pin(pod, &format!("{BUILT_IMAGE_PREFIX}{}", image.name), build);
        }
    }
    declared
}

fn pin(pod: &mut Value, name: &str, build: &str) {
    for list in ["initContainers", "containers"] {
        let containers = pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|container| container["image"] == name) {
            container["image"] = format!("{name}@{build}").into();
        }
    }
}
