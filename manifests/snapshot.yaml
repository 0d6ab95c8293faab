# A Snapshot of the sandbox in sandbox.yaml, and a Machine that starts as a copy of it.
apiVersion: hearth.dev/v1
kind: Snapshot
metadata:
  name: workbench
spec:
  machine: workbench
  keepFor: 24h
---
apiVersion: hearth.dev/v1
kind: Machine
metadata:
  name: workbench-copy
spec:
  snapshotRef: workbench
  lifetime: {max: 24h}
