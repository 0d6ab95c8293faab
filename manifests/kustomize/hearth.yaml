# Tells kustomize where Hearth's kinds name other objects, images and replicas.
# Copy it beside a kustomization, and list it there under `configurations`.
images:
  - {group: hearth.dev, kind: Machine, path: spec/image}
  - {group: hearth.dev, kind: App, path: spec/template/image}
  - {group: hearth.dev, kind: Task, path: spec/template/image}
  - {group: hearth.dev, kind: Image, path: spec/from}
replicas:
  - {group: hearth.dev, kind: App, path: spec/replicas, create: true}
templateLabels:
  - {group: hearth.dev, kind: App, path: spec/template/labels, create: true}
  - {group: hearth.dev, kind: Task, path: spec/template/labels, create: true}
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {group: hearth.dev, kind: Machine, path: spec/env/valueFrom/configMapKeyRef/name}
      - {group: hearth.dev, kind: App, path: spec/template/env/valueFrom/configMapKeyRef/name}
      - {group: hearth.dev, kind: Task, path: spec/template/env/valueFrom/configMapKeyRef/name}
      - {group: hearth.dev, kind: Machine, path: spec/envFrom/configMapRef/name}
      - {group: hearth.dev, kind: App, path: spec/template/envFrom/configMapRef/name}
      - {group: hearth.dev, kind: Task, path: spec/template/envFrom/configMapRef/name}
      - {group: hearth.dev, kind: Machine, path: spec/files/configMap}
      - {group: hearth.dev, kind: App, path: spec/template/files/configMap}
      - {group: hearth.dev, kind: Task, path: spec/template/files/configMap}
      - {group: hearth.dev, kind: Image, path: spec/env/valueFrom/configMapKeyRef/name}
  - kind: Secret
    fieldSpecs:
      - {group: hearth.dev, kind: Machine, path: spec/env/valueFrom/secretKeyRef/name}
      - {group: hearth.dev, kind: App, path: spec/template/env/valueFrom/secretKeyRef/name}
      - {group: hearth.dev, kind: Task, path: spec/template/env/valueFrom/secretKeyRef/name}
      - {group: hearth.dev, kind: Machine, path: spec/envFrom/secretRef/name}
      - {group: hearth.dev, kind: App, path: spec/template/envFrom/secretRef/name}
      - {group: hearth.dev, kind: Task, path: spec/template/envFrom/secretRef/name}
      - {group: hearth.dev, kind: Machine, path: spec/files/secret}
      - {group: hearth.dev, kind: App, path: spec/template/files/secret}
      - {group: hearth.dev, kind: Task, path: spec/template/files/secret}
      - {group: hearth.dev, kind: Machine, path: spec/imagePullSecret}
      - {group: hearth.dev, kind: App, path: spec/template/imagePullSecret}
      - {group: hearth.dev, kind: Task, path: spec/template/imagePullSecret}
      - {group: hearth.dev, kind: App, path: spec/expose/tlsSecret}
      - {group: hearth.dev, kind: Image, path: spec/env/valueFrom/secretKeyRef/name}
      - {group: hearth.dev, kind: Image, path: spec/imagePullSecret}
      - {group: hearth.dev, kind: Image, path: spec/source/git/secretRef/name}
      - {group: hearth.dev, kind: GitSync, path: spec/secretRef/name}
      - {group: hearth.dev, kind: GitSync, path: spec/webhookSecretRef/name}
  - kind: ServiceAccount
    fieldSpecs:
      - {group: hearth.dev, kind: GitSync, path: spec/serviceAccountName}
  - kind: Image
    group: hearth.dev
    fieldSpecs:
      - {group: hearth.dev, kind: Machine, path: spec/imageRef}
      - {group: hearth.dev, kind: App, path: spec/template/imageRef}
      - {group: hearth.dev, kind: Task, path: spec/template/imageRef}
      - {group: hearth.dev, kind: Image, path: spec/fromRef}
  - kind: Volume
    group: hearth.dev
    fieldSpecs:
      - {group: hearth.dev, kind: Machine, path: spec/volumes/name}
      - {group: hearth.dev, kind: App, path: spec/template/volumes/name}
      - {group: hearth.dev, kind: Task, path: spec/template/volumes/name}
  - kind: Snapshot
    group: hearth.dev
    fieldSpecs:
      - {group: hearth.dev, kind: Machine, path: spec/snapshotRef}
      - {group: hearth.dev, kind: App, path: spec/template/snapshotRef}
      - {group: hearth.dev, kind: Task, path: spec/template/snapshotRef}
  - kind: Machine
    group: hearth.dev
    fieldSpecs:
      - {group: hearth.dev, kind: Snapshot, path: spec/machine}
  - kind: GitSync
    group: hearth.dev
    fieldSpecs:
      - {group: hearth.dev, kind: GitSync, path: spec/dependsOn/name}
