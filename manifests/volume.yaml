# A Volume, and an App that adds a line to it at each start. `hearth rollout restart diary` makes that two.
apiVersion: hearth.dev/v1
kind: Volume
metadata:
  name: diary
spec:
  size: 100Mi
---
apiVersion: hearth.dev/v1
kind: App
metadata:
  name: diary
spec:
  expose: {}
  template:
    image: host
    user: nobody
    volumes: [{name: diary, path: /data}]
    workingDir: /data
    command: [sh, -c, "date >>index.html; exec python3 -m http.server 3000"]
    port: 3000
