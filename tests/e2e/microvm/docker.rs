//! Docker inside a microVM.

use hearth_testbed::isolated;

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
        cluster.hearth("exec box --detach --background --id dockerd -- dockerd");
        let driver =
            until("Docker is up", || cluster.try_exec("box", "docker info -f {{.Driver}}"), Result::is_ok);
        assert_eq!(driver.unwrap(), "overlay2\n");
        cluster.exec("box", "tar -C /bin -c busybox | docker import - small");
        let server = "/busybox sh -c 'echo nested >/index.html; exec /busybox httpd -f'";
        cluster.exec("box", &format!("docker run --detach --memory 64m --publish 8080:80 small {server}"));
        let page =
            || cluster.try_exec("box", "busybox wget -qO- http://$(hostname -i):8080").unwrap_or_default();
        until("it answers", page, |page| page == "nested\n");
    });
}
