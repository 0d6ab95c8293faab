# A Machine that runs once, with a variable and a file from a Secret. See what it printed with
# `hearth logs greeter`.
apiVersion: v1
kind: Secret
metadata: {name: greeter}
stringData:
  name: Ada
  key: example
---
apiVersion: hearth.dev/v1
kind: Machine
metadata: {name: greeter}
spec:
  image: host
  user: nobody
  command: [sh, -c, 'echo "Good morning, $NAME. The key has $(wc -c </etc/greeter/key) bytes."']
  env:
    - {name: NAME, valueFrom: {secretKeyRef: {name: greeter, key: name}}}
  files:
    - {path: /etc/greeter, secret: greeter, mode: 0400}
  resources: {cpu: 50m, memory: 32Mi}
