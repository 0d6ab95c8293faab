//! Manifests, quantities and durations.

use hearth_types::{Duration, Quantity, manifest};
use serde_json::json;

/// A file is refused at one of its lines, or reads the same after it has been written out again. So does any text as a scalar.
pub fn yaml(file: &[u8]) {
    let scalar = json!(String::from_utf8_lossy(file));
    let values = manifest::values(file).inspect_err(|error| assert!(error.line <= file.len() + 1, "{error}"));
    let documents = values.into_iter().flatten().map(|(_, value)| value);
    for value in documents.filter(|value| manifest::depth(value) < 50).chain([scalar]) {
        let original = json!({"value": value});
        let written = manifest::to_yaml(&original);
        assert_eq!(manifest::values(written.as_bytes()).unwrap()[0].1, original, "{written}");
    }
}

/// What is read shows as something of the same worth.
pub fn quantity(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert_eq!(quantity.to_string().parse::<Quantity>().unwrap(), quantity);
        assert!(quantity.bytes() >= quantity.millis() / 1000);
    }
    if let Ok(duration) = text.parse::<Duration>() {
        assert_eq!(duration.to_string().parse::<Duration>().unwrap(), duration);
    }
}
