# A sandbox for an AI agent. Try `hearth exec workbench -- python3 --version`, or serve something on its
# port 3000 and open the link from `hearth url workbench`.
apiVersion: hearth.dev/v1
kind: Machine
metadata: {name: workbench}
spec:
  image: host
  isolation: Container
  sandbox: true
  workingDir: /work
  expose: {ports: [3000]}
  network:
    egress: {default: Deny}    # offline; this can change while it runs
  lifetime: {suspendAfterIdle: 10m, maxSuspended: 24h}
