# A sandbox behind its own kernel. It needs a host with a VMM: see `hearth doctor`.
apiVersion: hearth.dev/v1
kind: Machine
metadata: {name: workshop}
spec:
  image: python:3.12-slim
  isolation: MicroVM
  sandbox: true
  resources: {cpu: 500m, memory: 512Mi, disk: 4Gi}
  # Idle, it is saved to disk and takes up no CPU or memory. The next exec wakes it.
  lifetime: {suspendAfterIdle: 10m, maxSuspended: 72h}
