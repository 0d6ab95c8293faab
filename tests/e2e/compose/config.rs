//! `hearth compose config` beside Docker's own.

use std::path::Path;
use std::process::Command;

use hearth_testbed::isolated;
use serde_json::Value;

use super::project;
use crate::deploy::write;
use crate::harness::binary;

const BASE: &str = r#"
name: ${NAME:-My Shop}
include: [parts/queue.yaml]
x-shared: &shared {image: shared, tty: true, restart: no}
services:
  web:
    image: "${REGISTRY:+$REGISTRY/}web:${TAG:-${OTHER-1}}"
    <<: *shared
    build: {context: ., args: [TAG, B=2, UNSET], target: last}
    command: sh -c 'echo "a b" $$HOME' c\ d "" e#f
    entrypoint: ""
    environment: {FRACTION: 1.10, OCTAL: 010, WORD: yes, FLAG: true, TAG: , UNSET: , PROJECT: $COMPOSE_PROJECT_NAME}
    env_file: [web.env, {path: absent.env, required: false}, {path: raw.env, format: raw}]
    ports: ["127.0.0.1:80:81", "90-91:100-101/udp", 3000, "5000-5002:5000", {target: 7, published: 8}, "[::1]:61:61", 53:53]
    expose: [1, "2-3", 4/udp]
    volumes: ["./a:/a:ro,z", "rows:/rows:nocopy", ~/b:/b/, /anonymous, {type: tmpfs, target: /t, tmpfs: {size: 1m}}]
    tmpfs: /run:size=1m
    healthcheck: {test: exit 0, interval: 90s, timeout: 500ms, retries: "3", start_period: 1h0.5s}
    extra_hosts: ["a:192.0.2.1", "b=192.0.2.2"]
    labels: [a=b, c]
    mem_limit: 1.5g
    cpus: "0.5"
    links: ["db:database"]
    secrets: [key, {source: token, target: other, mode: 0440}]
    configs: [note]
    deploy: {replicas: 2, resources: {limits: {memory: 1.5GB, cpus: 0.5}}, update_config: {order: start-first}}
    networks: {default: {aliases: [site]}, back: }
  db:
    extends: {file: parts/base.yaml, service: store}
    environment: [OWN=1]
    cap_add: [KILL]
    networks: [back]
  debug: {image: debug, profiles: [debug], depends_on: [db], volumes: [traces:/traces]}
volumes: {rows: {name: kept}, traces: }
networks: {back: {internal: true}, unused: }
secrets: {key: {file: ./web.env}, token: {environment: TAG}}
configs: {note: {content: "tag $TAG"}}
"#;
const OVERRIDE: &str = r#"
services:
  web:
    ports: [53:53, 54:54]
    volumes: [./other:/a]
    healthcheck: {test: [CMD, "true"]}
    labels: !reset null
    expose: !override [9]
    environment: [WORD=no]
"#;
const VARIABLES: &str = r#"
export PLAIN = two words # and a comment
HASH=a#b
DOUBLE="line\nbreak \$TAG \"$TAG\" \z \\"
SINGLE='$TAG \n it\'s'
LINES="one
two"
DEFAULT=${UNSET:-$PLAIN}$$ 5$
COLON: value
EMPTY=
TAG
"#;

fn config(mut program: Command, folder: &Path, flags: &str) -> Value {
    program.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", "/home/ada").env("TAG", "7");
    let output =
        program.args(format!("{flags} --format json").split(' ')).current_dir(folder).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn a_project_means_what_it_means_to_docker() {
    isolated(|| {
        let folder = project(&[
            ("compose.yaml", BASE),
            ("compose.override.yaml", OVERRIDE),
            (".env", "TAG=1\nREGISTRY=registry.test\n"),
            ("other.env", "NAME=other\nCOMPOSE_PROFILES=debug\n"),
            ("web.env", VARIABLES),
            ("raw.env", "RAW=\"$TAG\" # all of it\n"),
            (
                "parts/base.yaml",
                "services: {store: {image: db, volumes: [./data:/data], environment: {OWN: 0, BASE: 1}, cap_add: [CHOWN]}}",
            ),
            ("parts/queue.yaml", "services: {queue: {image: $QUEUE, volumes: [./spool:/spool]}}"),
            ("parts/.env", "QUEUE=queue"),
        ]);
        let hearth = || {
            let mut command = binary();
            command.arg("compose");
            command
        };
        for flags in [
            "config",
            "-f compose.yaml -p given config",
            "--profile debug config",
            "--env-file other.env config",
            "config debug",
        ] {
            let [ours, dockers] =
                [hearth(), Command::new("docker-compose")].map(|program| config(program, &folder, flags));
            assert_eq!(format!("{ours:#}"), format!("{dockers:#}"), "{flags}");
        }

        let printed = hearth()
            .arg("config")
            .current_dir(folder.join("parts"))
            .env("HOME", "/home/ada")
            .env("TAG", "7")
            .output()
            .unwrap();
        write(&folder, &[("printed.yaml", &String::from_utf8(printed.stdout).unwrap())]);
        assert_eq!(config(hearth(), &folder, "-f printed.yaml config"), config(hearth(), &folder, "config"));
    });
}
