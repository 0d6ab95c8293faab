//! Label selectors, as objects hold them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::name;
use crate::validation::Problems;

pub type Labels = BTreeMap<String, String>;

/// An empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// Whether `labels` has each of `wanted`.
pub fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        has_all(labels, &self.match_labels)
            && self.match_expressions.iter().all(|each| each.is_met_by(labels.get(&each.key)))
    }

    pub fn validate(&self, problems: &mut Problems) {
        problems.labels("matchLabels", &self.match_labels);
        problems.each("matchExpressions", &self.match_expressions, |requirement, problems| {
            if matches!(requirement.operator, Operator::Gt | Operator::Lt) {
                let operator = format!("{:?}", requirement.operator);
                problems.not_supported("operator", operator, ["In", "NotIn", "Exists", "DoesNotExist"]);
            }
            requirement.validate(problems);
        });
    }
}

impl Requirement {
    pub fn is_met_by(&self, value: Option<&String>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    pub fn validate(&self, problems: &mut Problems) {
        problems.name("key", &self.key, name::qualified);
        let takes_values = !matches!(self.operator, Operator::Exists | Operator::DoesNotExist);
        if takes_values && self.values.is_empty() {
            problems.required("values", format_args!("the operator {:?} needs some", self.operator));
        } else if !takes_values && !self.values.is_empty() {
            problems.forbidden("values", format_args!("the operator {:?} takes none", self.operator));
        }
    }
}

/// As a query has it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = Vec::from_iter(self.match_labels.iter().map(|(key, value)| format!("{key}={value}")));
        for Requirement { key, operator, values } in &self.match_expressions {
            let values = values.join(",");
            terms.push(match operator {
                Operator::In => format!("{key} in ({values})"),
                Operator::NotIn => format!("{key} notin ({values})"),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
                Operator::Gt => format!("{key}>{values}"),
                Operator::Lt => format!("{key}<{values}"),
            });
        }
        f.write_str(&terms.join(","))
    }
}
