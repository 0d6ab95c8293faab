"""Prints api/server/src/schema/kubernetes.json: the fields of Kubernetes' kinds, their numbers, and how their lists merge.

It reads all that out of the kube-apiserver on PATH: the numbers from the descriptors in its program, and the rest from the
OpenAPI documents that it serves. It starts that and an etcd, so hack/generate runs it in a network of its own.
"""

import json
import re
import shutil
import ssl
import subprocess
import tempfile
import time
import urllib.request
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

KINDS = {
    "core.v1": "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolumeClaim Pod ResourceQuota Secret "
    "Service ServiceAccount",
    "admissionregistration.v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    "apps.v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "authentication.v1": "SelfSubjectReview TokenRequest TokenReview",
    "authorization.v1": "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    "autoscaling.v1": "Scale",
    "autoscaling.v2": "HorizontalPodAutoscaler",
    "batch.v1": "CronJob Job",
    "coordination.v1": "Lease",
    "discovery.v1": "EndpointSlice",
    "networking.v1": "Ingress IngressClass NetworkPolicy",
    "policy.v1": "Eviction PodDisruptionBudget",
    "rbac.v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "storage.v1": "StorageClass",
}
# The messages that JSON writes as something else than a map of their fields.
SPECIAL = {
    "ExtraValue": "texts",
    "FieldsV1": "json",
    "IntOrString": "integerOrText",
    "MicroTime": "time",
    "Quantity": "quantity",
    "RawExtension": "json",
    "Time": "time",
}
SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "boolean",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_INT32: "int32",
    FieldDescriptorProto.TYPE_INT64: "int64",
    FieldDescriptorProto.TYPE_STRING: "text",
}
SERVER = "https://127.0.0.1:6443"
TOKEN = "only-for-this-script"

Json = dict[str, Any]


def descriptors(program: bytes) -> dict[str, DescriptorProto]:
    """Each message that is compiled into a Go program, by its full name."""
    messages = {}
    for start in re.finditer(b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\xff", program):
        data = zlib.decompressobj(wbits=31).decompress(program[start.start() : start.start() + (1 << 20)])
        if b"generated.proto" in data[:200]:
            file = FileDescriptorProto.FromString(data)
            messages.update({f".{file.package}.{message.name}": message for message in file.message_type})
    return messages


def fetch(path: str) -> Json:
    request = urllib.request.Request(SERVER + path, headers={"Authorization": f"Bearer {TOKEN}"})
    https = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request) as answer:
        document: Json = json.load(answer)
    return document


def served_schemas(folder: Path) -> Json:
    key = folder / "key"
    subprocess.run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key], check=True)
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters")
    flags = (
        "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --watch-cache=false "
        f"--etcd-servers=http://127.0.0.1:2379 --cert-dir={folder} --token-auth-file={folder}/tokens "
        f"--service-account-issuer={SERVER} --service-account-key-file={key} --service-account-signing-key-file={key}"
    )
    commands = [["etcd", f"--data-dir={folder}/etcd"], ["kube-apiserver", *flags.split()]]
    programs = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        for _ in range(120):
            time.sleep(1)
            try:
                paths = [path for path in fetch("/openapi/v3")["paths"] if path.endswith(("/v1", "/v2"))]
            except OSError:
                continue
            if "apis/storage.k8s.io/v1" in paths:
                documents = [fetch(f"/openapi/v3/{path}") for path in paths]
                return {name: schema for each in documents for name, schema in each["components"]["schemas"].items()}
        raise TimeoutError("kube-apiserver did not start")
    finally:
        for program in programs:
            program.kill()
            program.wait()


def short(name: str) -> str:
    return name.rsplit(".", 1)[-1]


def schema_name(name: str) -> str:
    return name.replace(".k8s.io.", "io.k8s.", 1)


def merging(schema: Json, target: Json) -> Json:
    """The key of a strategic merge comes first."""
    keys = sorted(schema.get("x-kubernetes-list-map-keys", []), key=lambda key: key != schema.get("x-kubernetes-patch-merge-key"))
    if keys:
        return {"keys": keys}
    if schema.get("x-kubernetes-list-type") == "set":
        return {"isSet": True}
    if "atomic" in (schema.get("x-kubernetes-map-type"), target.get("x-kubernetes-map-type")):
        return {"isAtomic": True}
    return {}


class Table:
    def __init__(self, messages: dict[str, DescriptorProto], schemas: Json) -> None:
        self.messages = messages
        self.schemas = schemas
        self.names: dict[str, str] = {}
        self.fields: dict[str, list[Json]] = {}

    def add(self, name: str, properties: Json) -> str:
        """Adds a message, with all that it refers to, and gives its name in the table."""
        if name not in self.names:
            is_taken = short(name) in self.names.values()
            self.names[name] = ".".join(name.split(".")[-3:]) if is_taken else short(name)
            self.fields[self.names[name]] = sorted(self.read(name, properties), key=lambda field: field["number"])
        return self.names[name]

    def read(self, name: str, properties: Json) -> Iterator[Json]:
        message = self.messages[name]
        by_lower_case = {known.lower(): known for known in properties}
        for field in message.field:
            json_name = by_lower_case.get(field.name.lower())
            if json_name is None and field.type_name and field.label != FieldDescriptorProto.LABEL_REPEATED:
                # Go embeds this one, so JSON has its fields among those of the message around it.
                yield {"number": field.number, "name": "", "type": self.add(field.type_name, properties)}
                continue
            if json_name is None:
                raise KeyError(f"{name} has no {field.name} in OpenAPI")
            value = field
            form = {"form": "list"} if field.label == FieldDescriptorProto.LABEL_REPEATED else {}
            for entry in message.nested_type:
                if field.type_name == f"{name}.{entry.name}":
                    value = entry.field[1]
                    form = {"form": "map"}
            target = self.schemas.get(schema_name(value.type_name), {})
            kind = SCALARS.get(value.type) or SPECIAL.get(short(value.type_name))
            kind = kind or self.add(value.type_name, target.get("properties", {}))
            yield {"number": field.number, "name": json_name, "type": kind, **form, **merging(properties[json_name], target)}


def main() -> None:
    program = Path(shutil.which("kube-apiserver") or "kube-apiserver").read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        table = Table(descriptors(program), served_schemas(Path(folder)))
    for package, kinds in KINDS.items():
        for kind in kinds.split():
            name = f".k8s.io.api.{package}.{kind}"
            table.add(name, table.schemas[schema_name(name)]["properties"])
    # A StatefulSet holds whole claims. These two fields are only in JSON, so they have no number.
    table.fields["PersistentVolumeClaim"] += [{"number": 0, "name": name, "type": "text"} for name in ("apiVersion", "kind")]
    entries = []
    for name, fields in sorted(table.fields.items()):
        lines = ",\n".join(f"  {json.dumps(field, separators=(',', ':'))}" for field in fields)
        entries.append(f"{json.dumps(name)}: [\n{lines}\n]")
    print("{\n" + ",\n".join(entries) + "\n}")


if __name__ == "__main__":
    main()
