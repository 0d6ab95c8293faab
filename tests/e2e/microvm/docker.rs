//! Docker inside a microVM.

use hearth_testbed::{isolated, output};

use crate::harness::{Cluster, Store, guest_kernel, until};

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn docker_runs_a_container_with_a_published_port() {
    isolated(|| {
        let cluster = Cluster::up_on(
            "docker",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
        );
        cluster.hearth(&format!("run --keep --name box --docker --image {}", cluster.image));
        let as_root =
            |script: &str| output(cluster.hearth_command("exec box --user root -- sh -c").arg(script));
        as_root("dockerd >/tmp/dockerd.log 2>&1 &").unwrap();
        until(
            "Docker is up",
            || as_root("docker ps || { tail /tmp/dockerd.log >&2; false; }"),
            Result::is_ok,
        )
        .unwrap();
        assert_eq!(as_root("docker info -f {{.Driver}}").unwrap(), "overlay2\n");
        as_root("tar -C /bin -c busybox | docker import - small").unwrap();
        let server = "/busybox sh -c 'echo nested >/index.html; exec /busybox httpd -f'";
        as_root(&format!("docker run --detach --memory 64m --publish 8080:80 small {server}")).unwrap();
        let page = || as_root("busybox wget -qO- http://$(hostname -i):8080");
        until("it answers", page, |page| page.as_deref() == Ok("nested\n")).unwrap();
    });
}
