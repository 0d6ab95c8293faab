# An Image that is built from a step, and an App that rolls whenever the Image changes.
# `hearth deploy --dry-run -o yaml --git URL` prints the same for a project in a repository.
apiVersion: hearth.dev/v1
kind: Image
metadata:
  name: clock
spec:
  from: host
  run:
    - mkdir /srv/www && date >/srv/www/index.html
  start: python3 -m http.server --directory /srv/www 3000
---
apiVersion: hearth.dev/v1
kind: App
metadata:
  name: clock
spec:
  expose: {}
  template:
    imageRef: clock
    port: 3000
