use hearth_types::App;
use serde_json::{Value, json};

use super::fields::{Difference, Fields};
use super::{Ownership, take};
use crate::error::Result;
use crate::kinds;
use crate::wire::random;

static APP: std::sync::LazyLock<std::sync::Arc<crate::registry::Resource>> =
    std::sync::LazyLock::new(kinds::of::<App>);

fn applied(live: &Value, manager: &str, manifest: &Value, is_forced: bool) -> Result<Value> {
    let mut stored = live.clone();
    let recorded = take(&mut stored);
    let mut ownership = Ownership::new(&APP, None, Some(&stored), &recorded);
    let (mut merged, intent) = ownership.merge(manager, manifest)?;
    if !is_forced {
        ownership.check(&intent, &merged)?;
    }
    ownership.apply(intent, &merged);
    ownership.write_to(&mut merged);
    Ok(merged)
}

fn manifest(random: &mut fastrand::Rng) -> Value {
    let mut names = ["a", "b", "c", "d"];
    random.shuffle(&mut names);
    let env = Value::from_iter(
        names[..random.usize(1..4)]
            .iter()
            .map(|name| json!({"name": name, "value": random.u8(..2).to_string()})),
    );
    let labels =
        Value::from_iter(names[random.usize(1..=4)..].iter().map(|name| (*name, random.u8(..2).to_string())));
    json!({"metadata": {"name": "web", "labels": labels}, "spec": {"template": {"env": env, "args": names[..random.usize(..2)]}}})
}

#[test]
fn an_apply_gets_its_way_leaves_other_managers_theirs_and_changes_nothing_the_second_time() {
    let mut random = fastrand::Rng::with_seed(1);
    let shape = APP.shape();
    let mut conflicts = 0;
    let mut live = json!({"metadata": {"name": "web"}});
    let mut last = [json!({}), json!({}), json!({})];
    for _ in 0..2000 {
        let who = random.usize(..3);
        let manifest = manifest(&mut random);
        let is_forced = random.u8(..4) == 0;
        let Ok(next) = applied(&live, &who.to_string(), &manifest, is_forced) else {
            assert!(!is_forced);
            conflicts += 1;
            continue;
        };
        if is_forced {
            last = [json!({}), json!({}), json!({})];
        }
        live = next;
        last[who] = manifest;
        for manifest in &last {
            let Difference { changed, removed } = Difference::between(shape, manifest, &live);
            let declared = Fields::declared(shape, manifest).unwrap();
            assert!(
                declared.shared_with(&changed).is_empty() && declared.shared_with(&removed).is_empty(),
                "{manifest} is not in {live}"
            );
        }
        assert_eq!(applied(&live, &who.to_string(), &last[who], false).unwrap(), live);
    }
    assert!(conflicts > 100);
    for who in 0..3 {
        live = applied(&live, &who.to_string(), &json!({"metadata": {"name": "web"}}), false).unwrap();
    }
    assert_eq!(live, json!({"metadata": {"name": "web"}}));
}

#[test]
fn any_manifest_and_any_record_are_taken_or_refused_as_the_clients_fault() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let [live, manifest] = [(); 2].map(|()| json!({"metadata": {"name": "web", "annotations": random::value(&mut random, 2)}, "spec": random::value(&mut random, 4)}));
        assert!(
            applied(&live, "kubectl", &manifest, false)
                .map_or_else(|error| error.code().is_client_error(), |merged| merged.is_object())
        );
        if let Some(fields) = Fields::from_json(&random::value(&mut random, 3)) {
            assert_eq!(Fields::from_json(&fields.to_json()), Some(fields));
        }
    }
}
