//! The pattern from which a controller makes Machines.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::MachineSpec;
use crate::validation::Problems;

/// A Machine's spec, with the labels and annotations that each Machine gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct MachineTemplate {
    /// Labels for each Machine.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for each Machine.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub spec: MachineSpec,
}

impl MachineTemplate {
    pub fn validate(&self, problems: &mut Problems) {
        problems.labels("labels", &self.labels);
        problems.annotations("annotations", &self.annotations);
        self.spec.validate(problems);
    }
}

// Derived with `flatten`, this would buffer the spec, and so lose its unknown fields and the paths of
// its errors. `SpecFields` streams it instead.
impl<'de> Deserialize<'de> for MachineTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for MachineTemplate {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<Self, A::Error> {
        self.spec =
            MachineSpec::deserialize(MapAccessDeserializer::new(SpecFields { map, template: &mut self }))?;
        Ok(self)
    }
}

/// Yields the fields of the spec, and puts the others straight into the template.
struct SpecFields<'a, A> {
    map: A,
    template: &'a mut MachineTemplate,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for SpecFields<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<String>()? {
            match key.as_str() {
                "labels" => self.template.labels = self.map.next_value()?,
                "annotations" => self.template.annotations = self.map.next_value()?,
                _ => return seed.deserialize(key.into_deserializer()).map(Some),
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
