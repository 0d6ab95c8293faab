//! Dockerfiles that are built in the cluster, and the promotion of what was built.

use std::fs;
use std::os::unix::fs::symlink;

use hearth_testbed::{isolated, output, run};
use serde_json::json;

use super::builds::cluster_on;
use super::git::commit;
use super::{Mirror, assert_says, page, project, write};
use crate::harness::{Cluster, Store, as_microvm};
use crate::network::OUTSIDE;

const DOCKERFILE: &str = r#"ARG BASE
FROM $BASE AS build
RUN mkdir -p /etc && echo 'app:x:70:71::/home/app:' >/etc/passwd
WORKDIR /src
COPY requirements*.txt ./
RUN --mount=type=cache,target=/var/cache/tool --mount=type=bind,source=lock,target=lock <<EOF
set -e
echo INSTALLING$((1 + 1))
cat requirements.txt lock >>/var/cache/tool/history
mkdir /out
cp /var/cache/tool/history /out/installed
EOF
ADD vendor.tar.gz /out/
COPY --chown=app --chmod=640 . .
USER app
SHELL ["/bin/sh", "-ec"]
RUN test ! -w /out; test "$HOME" = /home/app
USER root
RUN cat <<EOF >/out/facts
$(ls -A | xargs) $(stat -c %u:%g:%a index.html) $(readlink link) $(ls /var/cache 2>/dev/null)
EOF

FROM $BASE AS unused
RUN --mount=type=ssh false

FROM scratch
ARG WORD=default
ENV ROOT=/www
COPY --from=build /bin/busybox /
COPY --from=build --chown=33 /out /src/index.html $ROOT/
COPY <<EOF $ROOT/word
$WORD
EOF
WORKDIR $ROOT
USER 33
EXPOSE 8000
HEALTHCHECK --interval=5s CMD ["/busybox", "test", "-e", "index.html"]
STOPSIGNAL SIGINT
ENTRYPOINT ["/busybox", "httpd"]
CMD ["-f", "-p", "8000"]
"#;

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn several_stages_are_built_and_an_edit_repeats_only_the_steps_that_copied_it() {
    isolated(build_and_edit);
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn several_stages_are_built_in_microvms_too() {
    isolated(|| as_microvm(build_and_edit));
}

fn build_and_edit() {
    let (cluster, isolation) = cluster_on("busybox");
    let folder = project(&[
        ("Dockerfile", DOCKERFILE),
        (".dockerignore", "Dockerfile\n.dockerignore\n*.log\nvendored\n"),
        (".env", "TOKEN=made-up"),
        ("debug.log", ""),
        ("index.html", "one"),
        ("lock", "locked\n"),
        ("requirements.txt", "flask\n"),
        ("vendored", "unpacked"),
    ]);
    symlink("/etc/passwd", folder.join("link")).unwrap();
    run(&[
        "tar",
        "-C",
        &folder.to_string_lossy(),
        "-czf",
        &folder.join("vendor.tar.gz").to_string_lossy(),
        "vendored",
    ]);
    let flags = format!(
        "--builder cluster --build-env BASE={} --build-env WORD=$(x)$$ --build-env TYPO=1",
        cluster.image
    );
    let said = cluster.deploy(&folder, &format!("{flags} {isolation}"));
    assert_says(&said, &["==> Dockerfile:6 RUN", "INSTALLING2", "private key: .env", "is called TYPO"]);
    assert_eq!([page(""), page("installed"), page("vendored")], ["one", "flask\nlocked\n", "unpacked"]);
    assert_eq!(page("word"), "$(x)$$\n");
    assert_eq!(page("facts"), "index.html link lock requirements.txt vendor.tar.gz 70:71:640 /etc/passwd \n");
    let served = cluster
        .kubectl("get app web -o jsonpath={.spec.template.port},{.spec.template.readiness.periodSeconds}");
    assert_eq!(served, "8000,5");
    assert_says(&cluster.kubectl("get app web -o wide"), &["image/web@sha256:"]);
    cluster.trust_new_versions("web");
    assert_says(&cluster.deploy(&folder, ""), &["has not changed"]);

    write(&folder, &[("index.html", "two")]);
    let said = cluster.deploy(&folder, "");
    assert!(said.contains("Dockerfile:14 COPY") && !said.contains("INSTALLING2"), "{said}");
    assert_eq!(page(""), "two");

    write(&folder, &[("requirements.txt", "redis\n")]);
    assert_says(&cluster.deploy(&folder, ""), &["INSTALLING2"]);
    assert_eq!(page("installed"), "flask\nlocked\nredis\nlocked\n");

    assert_says(
        &cluster.try_deploy(&folder, "--target unused").unwrap_err(),
        &["line 24: a mount of the type ssh"],
    );
    fs::remove_file(folder.join("lock")).unwrap();
    assert_says(
        &cluster.try_deploy(&folder, "--target=").unwrap_err(),
        &["Dockerfile:6 RUN", "no file or folder lock"],
    );
    assert_eq!(page(""), "two");
}

#[test]
fn a_dockerfile_in_git_is_built_and_its_build_is_promoted() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up_on("debian", Store::Embedded, "--vmm none");
        let repository = mirror.folder.join("shop");
        // The base has a user, a working folder and an entrypoint.
        let dockerfile = format!(
            "FROM {}\nENV PATH=/opt:$PATH\nCOPY needs .\nRUN echo \"$(id -un) $PWD $PATH\" $(cat /proc/sys/kernel/random/uuid) >/tmp/built\n\
             COPY . site\nCMD [\"sh\", \"-c\", \"cat /tmp/built site/page; ls site\"]\n",
            cluster.image
        );
        let files = [
            ("deploy/Dockerfile", &*dockerfile),
            (".dockerignore", "deploy\n*.md"),
            ("a.md", ""),
            ("needs", ""),
        ];
        commit(&repository, &files);
        let first = commit(&repository, &[("page", "one\n")]);
        let git = json!({"url": format!("http://{OUTSIDE}/shop/.git")});
        let mut spec = json!({"source": {"git": git}, "dockerfile": {"path": "deploy/Dockerfile"}});
        cluster.create_image("shop", spec.clone());
        let tested = cluster.wait_for_image("shop", "Ready");
        assert_eq!(tested["commit"], first);
        let printed = cluster.run("first", json!({"image": null, "imageRef": "shop"}));
        assert!(
            printed.starts_with("www-data /srv/www /opt:/usr/local/sbin:")
                && printed.ends_with("\none\nneeds\npage\n"),
            "{printed}"
        );

        commit(&repository, &[("page", "two\n")]);
        spec["attempt"] = 1.into();
        cluster.create_image("shop", spec);
        cluster.wait_for_image("shop", "Ready");
        assert_eq!(
            cluster.run("second", json!({"image": null, "imageRef": "shop"})),
            printed.replace("one\n", "two\n")
        );

        cluster.create_namespace("prod");
        let reference = format!("shop@{}", tested["digest"].as_str().unwrap());
        let ada = cluster.kubeconfig_of("ada");
        let promote = || {
            output(
                cluster
                    .hearth_command(&format!("image promote {reference} --to prod"))
                    .env("KUBECONFIG", &ada),
            )
        };
        cluster.kubectl("create rolebinding ada -n prod --clusterrole edit --user ada");
        assert_says(&promote().unwrap_err(), &["ada", "default"]);
        cluster.kubectl("create rolebinding ada --clusterrole edit --user ada");
        cluster.kubectl("delete rolebinding ada -n prod");
        assert_says(&promote().unwrap_err(), &["ada", "prod"]);
        cluster.kubectl("create rolebinding ada -n prod --clusterrole edit --user ada");
        assert_eq!(promote().unwrap().trim(), reference);
        assert_says(
            &cluster.try_hearth("image promote shop -n prod --to default").unwrap_err(),
            &["is built there"],
        );

        cluster.kubectl("delete image/shop machine/first machine/second");
        assert_eq!(cluster.run("prod/shop", json!({"image": null, "imageRef": "shop"})), printed);
    });
}
