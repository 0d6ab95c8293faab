//! Server-side apply, and the record of who set each field. Nothing here does I/O.
//!
//! It follows Kubernetes, with two differences. Hearth's own parts own nothing, so their writes cost no bookkeeping. And
//! nobody owns what the server fills in for one of Hearth's kinds, so a default never causes a conflict.

mod fields;
mod managers;
mod merge;
#[cfg(test)]
mod tests;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use self::fields::{Difference, Fields};
use self::managers::{Manager, Managers, Operation};
use crate::error::{ApiError, Result};
use crate::registry::{Resource, Style};
use crate::verb::Subresource;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The manager that takes over from a client-side apply without a conflict.
const KUBECTL: &str = "kubectl";
const OWNED_METADATA: [&str; 5] =
    ["f:annotations", "f:finalizers", "f:generateName", "f:labels", "f:ownerReferences"];
const CONFLICTS_SHOWN: usize = 100;

/// The ownership of one object, on its way through one write.
pub struct Ownership<'a> {
    resource: &'a Resource,
    subresource: Option<Subresource>,
    /// Without its `managedFields`.
    stored: Option<&'a Value>,
    recorded: Managers,
    managers: Managers,
}

/// What an apply asks for.
pub struct Intent {
    manager: Manager,
    fields: Fields,
}

/// Takes the `managedFields` out of an object.
pub fn take(object: &mut Value) -> Value {
    object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .and_then(|metadata| metadata.remove("managedFields"))
        .unwrap_or_default()
}

impl<'a> Ownership<'a> {
    pub fn new(
        resource: &'a Resource,
        subresource: Option<Subresource>,
        stored: Option<&'a Value>,
        recorded: &Value,
    ) -> Self {
        let recorded = Managers::read(recorded).unwrap_or_default();
        Self { resource, subresource, stored, managers: recorded.clone(), recorded }
    }

    /// A client may rewrite the record, or clear it with `[{}]`. One that knows nothing of it leaves it as it is.
    pub fn accept(&mut self, supplied: &Value) {
        match Managers::read(supplied) {
            _ if self.subresource.is_some() => {}
            _ if *supplied == json!([{}]) => self.managers = Managers::default(),
            Some(managers) if !managers.0.is_empty() => self.managers = managers,
            _ => {}
        }
    }

    /// Notes a write that is not an apply: whoever changes a field takes it. `sent` is `admitted` before the server's additions.
    pub fn update(&mut self, name: Option<&str>, sent: &Value, admitted: &Value) {
        // An object without a record gets one only from an apply.
        if self.managers.0.is_empty() && (self.stored.is_some() || name.is_none()) {
            return;
        }
        let mut changed = self.hand_over(admitted, None);
        if self.resource.style == Style::Hearth {
            changed = changed.shared_with(&Fields::all(self.resource.shape(), sent));
        } else if self.subresource == Some(Subresource::Scale) {
            // In Kubernetes, scaling takes the count only from a manager that has had it.
            let had_it = |entry: &managers::Entry| !entry.fields.shared_with(&changed).is_empty();
            if !self.recorded.0.iter().any(had_it) {
                return;
            }
        }
        if let Some(name) = name.filter(|_| !changed.is_empty()) {
            let manager = self.manager(name, Operation::Update);
            let entry = self.managers.entry(&manager);
            entry.fields.add(&changed);
            entry.time = Some(Time(Timestamp::now()));
        }
    }

    /// The object that an apply of `manifest` leads to, before admission.
    pub fn merge(&mut self, name: &str, manifest: &Value) -> Result<(Value, Intent)> {
        let shape = self.resource.shape();
        let declared = Fields::declared(shape, manifest).map_err(|list| {
            ApiError::bad_request(format_args!("{list}: an item lacks its key, or two have the same"))
        })?;
        let intent =
            Intent { manager: self.manager(name, Operation::Apply), fields: self.in_scope(declared.clone()) };
        let Some(stored) = self.stored else { return Ok((manifest.clone(), intent)) };
        if self.managers.0.is_empty() {
            let manager = self.manager("before-first-apply", Operation::Update);
            let fields = Difference::between(shape, &self.blank(), stored).changed;
            self.managers.entry(&manager).fields = self.in_scope(fields);
        }
        let mut merged = merge::overlay(shape, stored, manifest);
        let mut kept = declared;
        for entry in self.managers.0.iter().filter(|entry| entry.manager != intent.manager) {
            kept.add(&entry.fields);
        }
        merge::prune(shape, &mut merged, &self.managers.entry(&intent.manager).fields, &kept);
        if name == KUBECTL
            && self.last_applied().is_some()
            && merged["metadata"].get("annotations").is_none_or(Value::is_object)
        {
            let mut record = manifest.clone();
            if let Some(Value::Object(annotations)) = record.pointer_mut("/metadata/annotations") {
                annotations.remove(LAST_APPLIED);
            }
            merged["metadata"]["annotations"][LAST_APPLIED] = format!("{record}\n").into();
        }
        Ok((merged, intent))
    }

    /// Refuses an apply that would change a field of another manager's.
    pub fn check(&self, intent: &Intent, result: &Value) -> Result<()> {
        let Some(stored) = self.stored else { return Ok(()) };
        let shape = self.resource.shape();
        // Admission drops what is null or empty, so to declare that is to remove what is there.
        let Difference { mut changed, removed } = Difference::between(shape, stored, result);
        changed.add(&removed);
        changed = changed.shared_with(&intent.fields);
        if let Some(last) = self.last_applied().filter(|_| intent.manager.name == KUBECTL) {
            let since = Difference::between(shape, &last, stored);
            changed = changed.without(
                &Fields::declared(shape, &last)
                    .unwrap_or_default()
                    .without(&since.changed)
                    .without(&since.removed),
            );
        }
        let others = self.managers.0.iter().filter(|entry| entry.manager != intent.manager);
        let mut conflicts: Vec<(String, String)> = others
            .flat_map(|entry| {
                entry
                    .fields
                    .shared_with(&changed)
                    .paths(CONFLICTS_SHOWN)
                    .into_iter()
                    .map(|path| (self.describe(&entry.manager), path))
            })
            .take(CONFLICTS_SHOWN)
            .collect();
        conflicts.sort();
        let message = match &conflicts[..] {
            [] => return Ok(()),
            [(manager, path)] => format!("Apply failed with 1 conflict: conflict with {manager}: {path}"),
            all => {
                let listed = |same: &[(String, String)]| {
                    same.iter().fold(format!("conflicts with {}:", same[0].0), |text, (_, path)| {
                        text + "\n- " + path
                    })
                };
                format!(
                    "Apply failed with {} conflicts: {}",
                    all.len(),
                    Vec::from_iter(all.chunk_by(|a, b| a.0 == b.0).map(listed)).join("\n")
                )
            }
        };
        let causes = conflicts.iter().map(|(manager, path)| json!({"reason": "FieldManagerConflict", "message": format!("conflict with {manager}"), "field": path}));
        Err(ApiError::new(StatusCode::CONFLICT, "Conflict", message)
            .with_details(json!({"causes": Value::from_iter(causes)})))
    }

    /// Notes an apply: its manager owns just what it declared.
    pub fn apply(&mut self, Intent { manager, fields }: Intent, admitted: &Value) {
        self.hand_over(admitted, Some(&fields));
        let is_change = self.stored != Some(admitted);
        let entry = self.managers.entry(&manager);
        entry.time = if is_change { Some(Time(Timestamp::now())) } else { entry.time.take() };
        entry.fields = fields;
        entry.api_version = None;
    }

    pub fn is_unchanged(&self) -> bool {
        self.managers.agrees_with(&self.recorded)
    }

    pub fn write_to(self, object: &mut Value) {
        if let Some(list) = self.managers.into_json(&self.resource.api_version()) {
            object["metadata"]["managedFields"] = list;
        }
    }

    /// Takes from every manager what the write removes, and what it changes `among` these fields. Returns what it changes.
    fn hand_over(&mut self, admitted: &Value, among: Option<&Fields>) -> Fields {
        let Difference { changed, removed } =
            Difference::between(self.resource.shape(), self.stored.unwrap_or(&self.blank()), admitted);
        let changed = self.in_scope(among.map(|among| changed.shared_with(among)).unwrap_or(changed));
        for entry in &mut self.managers.0 {
            entry.fields = entry.fields.without(&changed).without(&removed);
        }
        changed
    }

    /// What Kubernetes compares a new object with. In its built-in kinds, a struct is always there.
    fn blank(&self) -> Value {
        if self.resource.style != Style::Kubernetes {
            json!({"metadata": {}})
        } else {
            json!({"metadata": {}, "spec": {}, "status": {}, "source": {}})
        }
    }

    /// Those of `fields` that can be owned through this URL.
    fn in_scope(&self, mut fields: Fields) -> Fields {
        if let Some(metadata) = fields.steps.get_mut("f:metadata") {
            metadata.is_member = false;
            metadata.steps.retain(|step, _| OWNED_METADATA.contains(&step.as_str()));
        }
        fields.steps.retain(|step, inner| match step.as_str() {
            "f:status" if self.resource.has(Subresource::Status) => {
                self.subresource == Some(Subresource::Status)
            }
            "f:apiVersion" | "f:kind" => false,
            _ => self.subresource != Some(Subresource::Status) && !inner.is_empty(),
        });
        Fields { is_member: false, ..fields }
    }

    fn manager(&self, name: &str, operation: Operation) -> Manager {
        Manager {
            operation,
            name: name.into(),
            subresource: self.subresource.map_or("", Subresource::name).into(),
            updated_in: if operation == Operation::Update {
                self.resource.api_version()
            } else {
                String::new()
            },
        }
    }

    fn describe(&self, Manager { operation, name, subresource, updated_in }: &Manager) -> String {
        let part =
            if subresource.is_empty() { String::new() } else { format!(" with subresource {subresource:?}") };
        match operation {
            Operation::Apply => format!("{name:?}{part}"),
            Operation::Update => format!("{name:?}{part} using {updated_in}"),
        }
    }

    fn last_applied(&self) -> Option<Value> {
        serde_json::from_str(self.stored?["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()
    }
}
