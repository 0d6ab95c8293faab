//! What services mount, whom they reach, and what they are built from.

use std::fs;
use std::net::UdpSocket;

use hearth_testbed::{PATIENCE, isolated, output, run, scratch};

use super::project;
use crate::deploy::{assert_says, write};
use crate::harness::{Cluster, Store, http_get, until};

const BINDS: &str = r#"
services:
  app:
    image: host
    command: python3 /server.py 80
    expose: [80]
    read_only: true
    tmpfs: /tmp
    secrets: [key]
    volumes: [./server.py:/server.py:ro, ./site:/site:ro, ./data:/data, ./state.txt:/state.txt, ./large:/large, ./new:/new]
secrets:
  key: {file: key.txt}
"#;

#[test]
fn a_bind_follows_its_folder_and_keeps_what_a_container_wrote() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        let files = [
            ("site/in/page", "one "),
            ("data/seed", "one "),
            ("state.txt", "one "),
            ("key.txt", "key "),
            ("large/page", "one "),
        ];
        let folder = project(&[&[("compose.yaml", BINDS)], &files[..]].concat());
        fs::write(
            folder.join("large/noise"),
            Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20)),
        )
        .unwrap();
        cluster.compose(&folder, "up -d");
        let all = "cat /site/in/page /data/* /state.txt /run/secrets/key /large/page; ls -A /new; wc -c </large/noise";
        assert_eq!(cluster.in_service(&folder, "app", all), "one one one key one 1048576\n");
        cluster.in_service(
            &folder,
            "app",
            "printf 'own ' | tee /data/rows /new/file >>/state.txt; ! touch /site/page",
        );

        cluster.compose(&folder, "down");
        write(&folder, &[("site/in/page", "two "), ("data/seed", "two "), ("large/page", "two ")]);
        cluster.compose(&folder, "up -d");
        assert_eq!(cluster.in_service(&folder, "app", all), "two own two one own key two file\n1048576\n");

        write(&folder, &[("data/rows", "stale "), ("data/seed", "three "), ("state.txt", "three ")]);
        let said = cluster.compose(&folder, "up -d");
        assert_says(
            &said,
            &["data/rows has changed both here and in the cluster", "state.txt replaces a copy"],
        );
        assert_eq!(cluster.in_service(&folder, "app", "cat /data/* /state.txt"), "own two three ");
    });
}

const NETWORKS: &str = r#"
x-server: &server {image: host, volumes: [./server.py:/server.py:ro], command: python3 /server.py 7000, restart: always}
services:
  the_db:
    <<: *server
    environment: {VERSION: db}
    container_name: store
    healthcheck: {test: curl -fs store:7000}
    networks: {back: {aliases: [db.internal]}}
  api:
    <<: *server
    environment: {VERSION: api}
    ports: ["127.0.0.1:8081:7000"]
    networks: [front, back]
  echo:
    image: host
    init: true
    command: [python3, -c, "import socket; s = socket.socket(type=2); s.bind(('', 7))\nwhile True: s.sendto(*s.recvfrom(9))"]
    healthcheck: {test: "true"}
    ports: ["7007:7/udp"]
    networks: [front]
networks:
  front:
  back: {internal: true}
"#;

#[test]
fn services_meet_by_all_their_names_on_every_port_but_only_on_a_network_that_they_share() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        let folder = project(&[("compose.yaml", NETWORKS)]);
        cluster.compose(&folder, "up -d");
        let call = |from: &str, names: &str| {
            cluster.in_service(
                &folder,
                from,
                &format!("for name in {names}; do curl -s -m 2 $name || printf none; printf ' '; done"),
            )
        };
        for (from, names, expected) in [
            ("api", "the_db:7000 store:7000 db.internal:7000", "db db db "),
            ("echo", "api:7000", "api "),
            ("the_db", "api:7000", "api "),
        ] {
            until(&format!("{from} reaches {names}"), || call(from, names), |answers| answers == expected);
        }
        assert_eq!(call("echo", "store:7000"), "none ");
        assert_eq!(
            cluster.run_compose(&folder, "run --no-deps api curl -sS the_db:7000", &[]).1,
            "db",
            "a new Pod's first call"
        );

        let host = "192.0.2.1";
        run(&["ip", "address", "add", host, "dev", "lo"]);
        assert_eq!(http_get("http://127.0.0.1:8081"), Ok("api".into()));
        assert_eq!(call("echo", &format!("{host}:8081")), "none ");
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.send_to(b"ping", (host, 7007)).unwrap();
        assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 4);
        run(&["ip", "address", "delete", &format!("{host}/32"), "dev", "lo"]);
    });
}

const DOCKERFILE: &str = r#"
FROM scratch AS app
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "/bin"]
ARG PAGE
RUN mkdir -p /etc /site && echo ada:x:70:70::/:/bin/sh >/etc/passwd && echo $PAGE | tee /page >/site/index.html && chown -R 70 /site && chmod 700 /site
ENTRYPOINT ["/bin/env", "FROM=entrypoint"]
CMD ["httpd", "-f", "-p", "8000", "-h", "/site"]
FROM app
RUN false
"#;
const BUILT: &str = r#"
services:
  web:
    build: {context: app, target: app, args: [PAGE]}
    image: shop
    user: ada
    init: true
    ports: ["8080:8000"]
    volumes: [site:/site]
  tool: {image: shop, profiles: [tools]}
volumes:
  site:
"#;

#[test]
fn a_dockerfile_is_built_and_a_new_volume_gets_what_the_image_has_there() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("compose.yaml", BUILT), ("app/Dockerfile", DOCKERFILE)]);
        fs::copy("/bin/busybox", folder.join("app/busybox")).unwrap();
        let storage = scratch("containers");
        let settings = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = \"{0}/graph\"\nrunroot = \"{0}/run\"\n",
            storage.display()
        );
        let settings = cluster.file(settings);
        // Only this builder is to be found.
        std::os::unix::fs::symlink("/usr/bin/buildah", storage.join("buildah")).unwrap();
        let up = |page: &str| {
            let mut command = cluster.hearth_command("compose up -d");
            command
                .env("CONTAINERS_STORAGE_CONF", &settings)
                .env("BUILDAH_ISOLATION", "chroot")
                .env("PATH", &storage);
            output(command.env("PAGE", page).current_dir(&folder)).unwrap();
        };
        up("one");
        let page = until("its port is open", || http_get("http://127.0.0.1:8080"), Result::is_ok);
        assert_eq!(page, Ok("one\n".into()));
        assert_eq!(cluster.in_service(&folder, "web", "id -u; stat -c '%u %a' /site"), "70\n70 700\n");
        up("two");
        assert_eq!(cluster.in_service(&folder, "web", "cat /page /site/index.html"), "two\none\n");
        assert_eq!(
            cluster.run_compose(&folder, "run tool sh -c", &["echo $FROM; cat /page"]).1,
            "entrypoint\ntwo\n"
        );
    });
}
