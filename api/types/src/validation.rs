//! Collects what is wrong with an object, each problem under the path of its field.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::name::{self, Verdict};

/// The kinds of problem that Kubernetes clients tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Required,
    Invalid,
    Forbidden,
    NotSupported,
    Duplicate,
}

/// One thing that is wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A path such as `spec.env[2].name`.
    pub field: String,
    pub fault: Fault,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// A list of problems, and the path of the field that is being checked.
#[derive(Debug, Default)]
pub struct Problems {
    path: String,
    found: Vec<Problem>,
}

impl Problems {
    /// More than this many would only bury the first, and let a request inflate its own answer.
    const MOST: usize = 50;

    /// Runs `check` with `field` added to the current path.
    pub fn within(&mut self, field: impl Display, check: impl FnOnce(&mut Self)) {
        let inner = self.path_of(field);
        let outer = std::mem::replace(&mut self.path, inner);
        check(self);
        self.path = outer;
    }

    /// Runs `check` on each item of a list.
    pub fn each<T>(&mut self, field: &str, items: &[T], mut check: impl FnMut(&T, &mut Self)) {
        for (index, item) in items.iter().enumerate() {
            self.within(format_args!("{field}[{index}]"), |problems| check(item, problems));
        }
    }

    pub fn required(&mut self, field: impl Display, hint: impl Display) {
        self.push(field, Fault::Required, format!("Required value: {hint}"));
    }

    pub fn invalid(&mut self, field: impl Display, value: impl Display, rule: impl Display) {
        let value: String = value.to_string().chars().take(100).collect();
        self.push(field, Fault::Invalid, format!("Invalid value: {value:?}: {rule}"));
    }

    pub fn forbidden(&mut self, field: impl Display, why: impl Display) {
        self.push(field, Fault::Forbidden, format!("Forbidden: {why}"));
    }

    pub fn not_supported(
        &mut self,
        field: impl Display,
        value: impl Display,
        supported: impl IntoIterator<Item: Display>,
    ) {
        let value: String = value.to_string().chars().take(100).collect();
        let supported: Vec<String> = supported.into_iter().map(|value| value.to_string()).collect();
        self.push(
            field,
            Fault::NotSupported,
            format!("Unsupported value: {value:?}: supported values: {}", supported.join(", ")),
        );
    }

    pub fn duplicate(&mut self, field: impl Display, value: impl Display) {
        let value: String = value.to_string().chars().take(100).collect();
        self.push(field, Fault::Duplicate, format!("Duplicate value: {value}"));
    }

    /// Applies one of the rules in [`name`].
    pub fn name(&mut self, field: impl Display, value: &str, rule: fn(&str) -> Verdict) {
        if let Err(broken) = rule(value) {
            self.invalid(field, value, broken);
        }
    }

    /// Whether a list or a map is within its limit. One that is not need not be looked into.
    pub fn at_most(&mut self, field: &str, length: usize, most: usize) -> bool {
        if length > most {
            self.forbidden(field, format_args!("may have at most {most} entries, and has {length}"));
        }
        length <= most
    }

    pub(crate) fn at_least_a_second(&mut self, field: &str, length: Option<&crate::Duration>) {
        if let Some(length) = length.filter(|length| length.get().as_secs() == 0) {
            self.invalid(field, length, "must be at least 1s");
        }
    }

    /// Checks a set of labels, or a selector written as one.
    pub fn labels(&mut self, field: &str, labels: &BTreeMap<String, String>) {
        for (key, value) in labels {
            self.name(field, key, name::qualified);
            self.name(field, value, name::label_value);
        }
    }

    /// Checks the keys and the total size of a set of annotations.
    pub fn annotations(&mut self, field: &str, annotations: &BTreeMap<String, String>) {
        for key in annotations.keys() {
            self.name(field, &key.to_ascii_lowercase(), name::qualified);
        }
        let size: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        if size > crate::limits::ANNOTATION_BYTES {
            self.forbidden(field, format_args!("{size} bytes is more than the limit of 256 KiB"));
        }
    }

    /// Adds one whose path is relative to the current one.
    pub fn add(&mut self, problem: Problem) {
        self.push(problem.field, problem.fault, problem.message);
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn into_result(self) -> Result<(), Vec<Problem>> {
        if self.found.is_empty() { Ok(()) } else { Err(self.found) }
    }

    fn path_of(&self, field: impl Display) -> String {
        let field = field.to_string();
        let dot = if self.path.is_empty() || field.is_empty() || field.starts_with('[') { "" } else { "." };
        format!("{}{dot}{field}", self.path)
    }

    fn push(&mut self, field: impl Display, fault: Fault, message: String) {
        if self.found.len() < Self::MOST {
            self.found.push(Problem { field: self.path_of(field), fault, message });
        }
    }
}
