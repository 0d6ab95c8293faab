"""Templates, snapshots, volumes, ports and limits, with the current SDK."""

import json
import os

import pytest
from conftest import fetch, hearth, run, until
from e2b import (
    BuildException,
    NotFoundException,
    RateLimitException,
    Sandbox,
    SandboxException,
    ServiceBusyException,
    Template,
    Volume,
    wait_for_file,
)

SERVER = "python3 -m http.server 3000 --bind 127.0.0.1"


def machines(namespace="default"):
    return set(run("kubectl", "get", "machines", "--namespace", namespace, "--output", "name").split())


def key_of(namespace):
    run("kubectl", "create", "namespace", namespace)
    policy = {"apiVersion": "hearth.dev/v1", "kind": "NamespacePolicy", "metadata": {"name": namespace}}
    run("kubectl", "apply", "--filename", "-", text_in=json.dumps(policy | {"spec": {"hostImage": True}}))
    return json.loads(hearth("--json", "e2b", "env", "--namespace", namespace))["data"]["variables"]["E2B_API_KEY"]


def test_a_template_is_built_from_a_dockerfile_and_steps(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("copied")
    dockerfile = f"FROM {os.environ['HEARTH_TEST_IMAGE']}\nCOPY site /srv/site\nENV COLOUR=green\nRUN whoami >/srv/builder\n"
    template = Template(file_context_path=tmp_path).from_dockerfile(dockerfile)
    template = template.set_start_cmd("sleep 0.3; touch /tmp/started; sleep 1000", wait_for_file("/tmp/started"))
    Template.build(template, "site:v1", memory_mb=256)
    with Sandbox.create("site:v1") as made:
        said = made.commands.run("cat /srv/site/index.html /srv/builder /tmp/started; echo $COLOUR")
        assert (said.stdout, made.get_info().memory_mb) == ("copiedroot\ngreen\n", 256)


def test_a_failed_step_shows_its_output_and_makes_no_template():
    lines = []
    template = Template().from_template("base").run_cmd("echo $((6 * 7)); exit 1")
    with pytest.raises(BuildException):
        Template.build(template, "broken", on_build_logs=lambda entry: lines.append(entry.message))
    assert any(line.endswith("42") for line in lines), lines
    with pytest.raises(SandboxException, match="not found"):
        Sandbox.create("broken")


def test_snapshots_and_forks_have_the_files_and_tokens_of_their_own(sandbox):
    sandbox.files.write("note", "before")
    snapshot = sandbox.create_snapshot()
    [fork] = sandbox.fork()
    sandbox.files.write("note", "after")
    with Sandbox.create(snapshot.snapshot_id) as restored, fork:
        for copy in [restored, fork]:
            assert copy.commands.run("cat note; echo $E2B_SANDBOX_ID").stdout == f"before{copy.sandbox_id}\n"
        parents_url = sandbox.download_url("note").replace(os.environ["E2B_SANDBOX_URL"], f"http://{fork.get_host(49983)}")
        assert fetch(parents_url)[0] == 401
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_volume_is_shared_by_its_api_and_two_sandboxes():
    volume = Volume.create("Shared_Data")
    volume.write_file("/from-api", "1")
    mounts = {"/data": volume}
    with Sandbox.create(volume_mounts=mounts) as one, Sandbox.create(volume_mounts=mounts) as other:
        one.commands.run("cat /data/from-api >/data/from-one")
        assert other.files.read("/data/from-one") == "1"
    assert volume.read_file("/from-one") == "1"
    assert Volume.destroy(volume.volume_id)


def test_a_port_is_public_or_needs_the_traffic_token(sandbox):
    sandbox.commands.run(SERVER, background=True)
    until(lambda: fetch(f"http://{sandbox.get_host(3000)}")[0] == 200)
    assert fetch(f"http://{sandbox.get_host(3001)}")[0] == 502
    assert fetch(f"http://{sandbox.get_host(49999)}/execute", "--data", "{}")[0] == 401
    with Sandbox.create(network={"allow_public_traffic": False}) as closed:
        closed.commands.run(SERVER, background=True)
        url = f"http://{closed.get_host(3000)}"
        until(lambda: fetch(url, "--header", f"e2b-traffic-access-token: {closed.traffic_access_token}")[0] == 200)
        assert fetch(url)[0] == 403


def test_a_sandbox_pauses_at_its_timeout_if_it_asked_to():
    # The timeout must not run out before a busy server has noticed that the start is slow.
    made = Sandbox.create(timeout=5, lifecycle={"on_timeout": "pause"})
    until(lambda: made.get_info().state == "paused")
    with made.connect() as resumed:
        assert resumed.commands.run("echo back").stdout == "back\n"


def test_metrics_have_the_sandboxs_own_size(sandbox):
    assert until(sandbox.get_metrics)[0].mem_total == 512 << 20


def test_a_key_is_held_to_its_namespace_and_quota_and_ends_with_its_account(sandbox):
    key = key_of("tenant")
    assert Sandbox.list(api_key=key).next_items() == []
    with pytest.raises(NotFoundException):
        Sandbox.connect(sandbox.sandbox_id, api_key=key)
    first = Sandbox.create(api_key=key)
    run("kubectl", "create", "quota", "small", "--namespace", "tenant", "--hard", "limits.memory=512Mi")
    with pytest.raises(RateLimitException, match="exceeded quota: small"):
        Sandbox.create(api_key=key, retries=0)
    until(lambda: machines("tenant") == {f"machine.hearth.dev/{first.sandbox_id}"})
    run("kubectl", "delete", "serviceaccount", "e2b", "--namespace", "tenant")
    assert fetch(f"{os.environ['E2B_API_URL']}/sandboxes", "--header", f"X-API-Key: {key}")[0] == 401


def test_a_create_that_fails_leaves_nothing():
    before = machines()
    with pytest.raises(SandboxException, match="404: template 'nothing-like-it' not found"):
        Sandbox.create("nothing-like-it")
    with pytest.raises(SandboxException, match="400: .* too large for any host"):
        Sandbox.create(memory_mb=500_000)
    with Sandbox.create(memory_mb=20_000) as half:
        with pytest.raises(ServiceBusyException, match="the cluster is full"):
            Sandbox.create(memory_mb=20_000, retries=0)
        assert machines() - before == {f"machine.hearth.dev/{half.sandbox_id}"}
