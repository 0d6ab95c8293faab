# Two replicas of a web server, at http://hello.default.localhost:7080.
# It needs no download: `image: host` runs this computer's own python3.
apiVersion: v1
kind: ConfigMap
metadata: {name: hello}
data:
  index.html: |
    <h1>Hello from Hearth</h1>
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: hello}
spec:
  replicas: 2
  expose: {}
  template:
    image: host
    command: [python3, -m, http.server, "3000"]
    workingDir: /srv/www
    files: [{path: /srv/www, configMap: hello}]
    port: 3000
