"""An operator that knows nothing of Hearth. It gives each Widget a ConfigMap."""

import kopf
import pykube


@kopf.on.create("example.test", "v1", "widgets")
def create(name: str, namespace: str, spec: kopf.Spec, **_: object) -> dict[str, str]:
    config_map = {"metadata": {"name": name, "namespace": namespace}, "data": {"color": spec["color"]}}
    kopf.adopt(config_map)
    pykube.ConfigMap(pykube.HTTPClient(pykube.KubeConfig.from_env()), config_map).create()
    return {"made": name}


@kopf.on.field("example.test", "v1", "widgets", field="spec.color")
def repaint(new: str, patch: kopf.Patch, **_: object) -> None:
    patch.status["color"] = new


@kopf.on.delete("example.test", "v1", "widgets")
def delete(**_: object) -> None:
    """With this, kopf holds each Widget with a finalizer."""
