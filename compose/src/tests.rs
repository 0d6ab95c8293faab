//! Projects in temporary folders, read and converted.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Build, Disk, Life, Options, Plan, Project, Result, Wishes, convert, is_compose, load, marks};

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), files);
    folder
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
}

fn read(folder: &TempDir) -> Result<Project> {
    load(
        &Options {
            working_folder: folder.path().into(),
            default_name: Some("shop".into()),
            ..Default::default()
        },
        &Disk,
    )
}

fn plan_in(folder: &TempDir) -> Result<Plan> {
    let image_of = |build: &Build| Ok(format!("built/{}", build.name));
    convert(&read(folder)?, &Disk, &Wishes { services: &[], with_needs: true, image_of: &image_of })
}

fn plan(text: &str) -> Result<Plan> {
    plan_in(&folder(&[("compose.yaml", text)]))
}

fn refusal(text: &str) -> String {
    plan(text).map(drop).unwrap_err().to_string()
}

fn names(plan: &Plan, kind: &str) -> Vec<String> {
    let objects = plan.objects().into_iter().filter(|(_, object)| object["kind"] == kind);
    objects.map(|(_, object)| object["metadata"]["name"].as_str().unwrap().into()).collect()
}

fn workload<'a>(plan: &'a Plan, service: &str) -> &'a Value {
    &plan.unit(service).unwrap().workload
}

#[test]
fn variables_are_the_same_however_their_file_was_saved() {
    let file = "services: {web: {image: x, env_file: .env}}";
    for text in
        ["A=1\n# note\nB=\"$A 2\"\n", "\u{feff}A=1\r\n# note\r\nB=\"$A 2\"", "A=1\r# note\rB=${A} 2 # why\r"]
    {
        let config =
            read(&folder(&[("compose.yaml", file), (".env", text)])).unwrap().config(&[], true).unwrap();
        assert_eq!(config["services"]["web"]["environment"], json!({"A": "1", "B": "1 2"}), "{text:?}");
    }
    for (text, expected) in [
        ("A=1\nB='secret\n", ".env:2: B: its ' is never closed"),
        ("\nmy secret\n", ".env:2: a line must be"),
    ] {
        let said =
            read(&folder(&[("compose.yaml", file), (".env", text)])).map(drop).unwrap_err().to_string();
        assert!(said.starts_with(expected) && !said.contains("secret"), "{said}");
    }
}

#[test]
fn a_refusal_names_the_file_the_service_and_the_key() {
    let cases = [
        ("imgae: x", "imgae: there is no such key; did you mean `image`?"),
        ("ports: [\"80:http\"]", "ports: \"80:http\" is no port"),
        ("ports: [\"192.0.2.1:80:80\"]", "ports: 192.0.2.1 is one address of a host"),
        ("ports: [\"22:22\"]", "ports: 22 stays the hosts' own"),
        ("user: ${WHO:?say who}", "user: the variable WHO is required: say who"),
        ("user: ${WHO", "user: a `${` starts no variable"),
        ("image: y", "image: this key is written twice"),
        ("privileged: true", "privileged: it needs access to the host"),
        ("network_mode: host", "network_mode: it needs access to the host"),
        ("cap_add: [NET_ADMIN]", "cap_add: NET_ADMIN needs access to the host"),
        ("volumes: [/var/run/docker.sock:/sock]", "volumes: /var/run/docker.sock is a path of the host"),
        ("volumes: [data:/data]", "volumes: the top-level `volumes` has no data"),
        ("depends_on: [db]", "depends_on: there is no service db"),
        ("depends_on: [web]", "depends_on: it goes round in a circle: web -> web"),
        ("extends: web", "extends: it leads round in a circle"),
        ("env_file: absent.env", "env_file: cannot read absent.env"),
        ("build: absent", "build.context: there is no folder absent"),
        ("restart: sometimes", "restart: must be no, always"),
        ("mem_limit: 512", "mem_limit: must be at least 6m"),
        ("post_start: [{command: id}]", "post_start: Hearth does not support it"),
        ("x-hearth: {host: a.test}", "x-hearth.host: there is no such key; did you mean `hosts`?"),
        ("x-hearth: {hosts: [a.test]}", "x-hearth.port: give the port"),
    ];
    for (line, expected) in cases {
        let said = refusal(&format!("services:\n  web:\n    image: x\n    {line}\n"));
        assert!(said.starts_with(&format!("compose.yaml:4: services.web.{expected}")), "{said}");
    }
    assert_eq!(
        refusal("services: {a: {image: x}}\nname: '!!'"),
        "compose.yaml:2: name: it needs a letter from a to z, or a digit"
    );
    let alike = refusal("services: {a: {image: x, volumes: [a_b:/1, a-b:/2]}}\nvolumes: {a_b: {}, a-b: {}}");
    assert!(alike.contains("a PersistentVolumeClaim called a-b"), "{alike}");
}

#[test]
fn input_that_grows_by_itself_is_refused() {
    let doubled = String::from_iter((1..64).map(|n| format!("V{n}=$V{0}$V{0}\n", n - 1)));
    let files =
        folder(&[("compose.yaml", "services: {a: {image: x}}"), (".env", &format!("V0=x\n{doubled}"))]);
    assert!(read(&files).map(drop).unwrap_err().message.contains("limit of 16 MiB"));
    let aliases = String::from_iter((1..64).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
    assert!(refusal(&format!("x-0: &a0 x\n{aliases}")).contains("limit of 3 MiB"));
    assert!(refusal(&format!("x-0: {}", "- ".repeat(100_000).replacen("- ", "\n- ", 1))).contains("limit"));
}

#[test]
fn what_has_no_effect_is_noted_and_what_asks_for_nothing_is_not() {
    let plan = plan(
        "services:\n  a:\n    image: x\n    privileged: false\n    pids_limit: 9\n    command: a && $B\n",
    )
    .unwrap();
    let notes = Vec::from_iter(plan.notes.iter().map(ToString::to_string));
    let starts = [
        "compose.yaml:6: services.a.command: as with Docker",
        "the variable B is not set",
        "compose.yaml:5: services.a.pids_limit",
    ];
    assert!(
        notes.len() == 3 && notes.iter().zip(starts).all(|(note, start)| note.starts_with(start)),
        "{notes:?}"
    );
}

#[test]
fn only_a_server_is_started_again_and_each_waits_for_all_before_it() {
    let plan = plan(
        "services:
  cache: {image: x}
  seed: {image: x, command: seed}
  worker: {image: x, command: work, restart: always}
  migrate: {image: x, restart: always, depends_on: {cache: {condition: service_started, required: false}}}
  web: {image: x, ports: [80:80], depends_on: {seed: {condition: service_started}, migrate: {condition: service_completed_successfully}}}",
    )
    .unwrap();
    let lives = ["cache", "seed", "worker", "migrate", "web"].map(|service| plan.unit(service).unwrap().life);
    assert_eq!(lives, [Life::Lasting, Life::Unawaited, Life::Lasting, Life::Awaited, Life::Lasting]);
    let [migrate, seed] = &names(&plan, "Job")[..] else { panic!() };
    assert_eq!(marks::stem(migrate), "migrate");
    assert_eq!(
        workload(&plan, "web")["metadata"]["annotations"][marks::AFTER],
        format!("Deployment/cache? Job/{migrate} Job/{seed}")
    );
}

#[test]
fn two_versions_run_at_once_only_where_they_share_no_database() {
    let cases = [
        ("volumes: [data:/data]", "Recreate"),
        ("volumes: [./absent:/data]", "Recreate"),
        ("volumes: [./kept:/data]", "Recreate"),
        ("volumes: [./binary:/data]", "Recreate"),
        ("volumes: [./settings:/etc/app], deploy: {update_config: {order: stop-first}}", "Recreate"),
        ("volumes: [./settings:/etc/app, data:/data:ro]", "RollingUpdate"),
        ("volumes: [data:/data], x-hearth: {hosts: [a.test]}", "RollingUpdate"),
    ];
    for (keys, expected) in cases {
        let file = format!("services: {{a: {{image: x, expose: [80], {keys}}}}}\nvolumes: {{data: {{}}}}");
        let files = [
            ("compose.yaml", &*file),
            ("kept/.gitkeep", "x"),
            ("binary/a.txt", "a"),
            ("binary/db", "\0"),
            ("settings/a", "a"),
        ];
        assert_eq!(
            workload(&plan_in(&folder(&files)).unwrap(), "a")["spec"]["strategy"]["type"],
            expected,
            "{keys}"
        );
    }
}

#[test]
fn a_claim_keeps_its_name_whatever_else_changes_and_a_project_gives_the_same_objects_anywhere() {
    let file = |more: &str| format!("services: {{db: {{image: x, volumes: [./data/db:/db]}}, {more}}}");
    let alone = plan(&file("")).unwrap();
    let beside = plan(&format!("name: other\n{}", file("app: {image: y, volumes: [.:/app]}"))).unwrap();
    assert!(names(&beside, "PersistentVolumeClaim").contains(&names(&alone, "PersistentVolumeClaim")[0]));
    assert!(beside.notes[0].message.contains("app does not see in . what is written"), "{:?}", beside.notes);
    let seeded = || plan_in(&folder(&[("compose.yaml", &file("")), ("data/db/rows", "1")])).unwrap();
    assert_eq!(
        seeded().units[0].objects().collect::<Vec<_>>(),
        seeded().units[0].objects().collect::<Vec<_>>()
    );
}

#[test]
fn the_extensions_give_an_ingress_and_a_claims_settings() {
    let plan = plan(
        "services: {web: {image: x, volumes: [rows:/data], x-hearth: {hosts: [Shop.test], port: 8000}}}
volumes: {rows: {x-hearth: {size: 2Gi, annotations: {example.com/keep: 7}}}}",
    )
    .unwrap();
    let object =
        |kind: &str| plan.objects().into_iter().find(|(_, object)| object["kind"] == kind).unwrap().1;
    assert_eq!(object("Ingress")["spec"]["tls"], json!([{"hosts": ["shop.test"], "secretName": "web-tls"}]));
    assert_eq!(object("PersistentVolumeClaim")["metadata"]["annotations"]["example.com/keep"], "7");
    assert_eq!(object("PersistentVolumeClaim")["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[test]
fn services_share_a_build_by_its_keys_or_by_its_images_name() {
    let file = "services: {a: {build: ., image: shop}, b: {build: {context: .}}, c: {image: shop:latest}, d: {image: other}}";
    let plan = plan_in(&folder(&[("compose.yaml", file), ("Dockerfile", "")])).unwrap();
    let images = ["a", "b", "c", "d"]
        .map(|name| &workload(&plan, name)["spec"]["template"]["spec"]["containers"][0]["image"]);
    assert_eq!((json!(images), plan.builds.len()), (json!(["built/a", "built/a", "built/a", "other"]), 1));
}

#[test]
fn a_compose_file_is_told_from_a_manifest() {
    for text in
        ["services:\n  a: [", "\u{feff}name: a\rservices: {}", "include: [a.yaml]", "{\"services\": {}}"]
    {
        assert!(is_compose(text.as_bytes()), "{text}");
    }
    for text in [
        "",
        "apiVersion: v1\nkind: A\nservices: {}",
        "{\"kind\": \"A\", \"services\": {}}",
        "a:\n  services: {}",
    ] {
        assert!(!is_compose(text.as_bytes()), "{text}");
    }
}
