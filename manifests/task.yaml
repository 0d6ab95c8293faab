# A Task that runs once, and one that runs every morning. `hearth task run report` runs that one now.
apiVersion: hearth.dev/v1
kind: Task
metadata:
  name: setup
spec:
  retries: 3
  template:
    image: host
    command: [echo, All set]
---
apiVersion: hearth.dev/v1
kind: Task
metadata:
  name: report
spec:
  schedule: 0 7 * * MON-FRI
  timeZone: Europe/Berlin
  deadline: 10m
  template:
    image: host
    command: [date]
