# A web app, a worker, PostgreSQL, Redis, a migration and a nightly backup. The order of the documents does not matter.
#
#   kubectl apply -f manifests/stack
#   kubectl wait --for=condition=Ready apps,tasks --all --timeout=10m
#   curl --data tea http://web.default.localhost:7080; curl http://web.default.localhost:7080

# One image for all of them keeps this short. `image: postgres:17` and the like work as well.
apiVersion: hearth.dev/v1
kind: Image
metadata: {name: stack}
spec:
  from: debian:12-slim
  packages: [postgresql, redis-server, python3, python3-psycopg2, python3-redis]
---
# Changing it rolls the Apps that name it. Every program here reads these variables.
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {PGHOST: db, PGUSER: postgres, PGPASSWORD: change-me}
---
# A Volume stays when its App is deleted.
apiVersion: hearth.dev/v1
kind: Volume
metadata: {name: db}
spec: {size: 2Gi}
---
# With no `expose`, only its own namespace can reach it, as `db`. The old Machine stops before a new one gets the Volume.
apiVersion: hearth.dev/v1
kind: App
metadata: {name: db}
spec:
  template:
    imageRef: stack
    user: postgres                # a new Volume belongs to this user
    volumes: [{name: db, path: /data}]
    envFrom: [{secretRef: {name: database}}]
    env: [{name: PGDATA, value: /data/pg}]
    command: [sh, /code/db.sh]
    files: [{path: /code, configMap: db}]
    port: 5432
    readiness: {exec: {command: [pg_isready, --host, 127.0.0.1]}}
    stopSignal: SIGINT            # on SIGTERM it would wait for its clients
    resources: {memory: 512Mi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: db}
data:
  db.sh: |
    set -e
    PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
    if [ ! -e /data/pg ]; then    # made aside, so that a stop half way leaves nothing that looks whole
      rm -rf /data/new
      initdb --pgdata /data/new --auth scram-sha-256 --pwfile /dev/stdin <<END
    $PGPASSWORD
    END
      echo 'host all all all scram-sha-256' >>/data/new/pg_hba.conf
      sync /data/new/pg_hba.conf
      mv /data/new /data/pg
      sync /data
    fi
    # No other server can have the Volume, so this is from one that was killed.
    rm -f /data/pg/postmaster.pid
    quoted=$(printf %s "$PGPASSWORD" | sed "s/'/''/g")
    printf "ALTER ROLE postgres PASSWORD '%s'\n" "$quoted" | postgres --single >/dev/null
    exec postgres -c listen_addresses='*'
---
apiVersion: hearth.dev/v1
kind: Volume
metadata: {name: redis}
spec: {size: 1Gi}
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: redis}
spec:
  template:
    imageRef: stack
    user: redis
    volumes: [{name: redis, path: /data}]
    command: [redis-server, --dir, /data, --appendonly, "yes", --appendfsync, always, --protected-mode, "no"]
    port: 6379
---
# With no schedule it runs once, and again when its template or its Image changes.
apiVersion: hearth.dev/v1
kind: Task
metadata: {name: migrate}
spec:
  deadline: 10m
  template:
    imageRef: stack
    envFrom: [{secretRef: {name: database}}]
    command:
      - sh
      - -ec
      - |
        until pg_isready; do sleep 1; done
        psql -c 'CREATE TABLE IF NOT EXISTS orders (id uuid PRIMARY KEY, item text NOT NULL)'
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: web}
spec:
  replicas: 2
  expose: {}
  template:
    imageRef: stack
    user: nobody
    envFrom: [{secretRef: {name: database}}]
    files: [{path: /code, configMap: code}]
    command: [python3, /code/web.py]
    port: 8000
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: worker}
spec:
  template:
    imageRef: stack
    user: nobody
    envFrom: [{secretRef: {name: database}}]
    files: [{path: /code, configMap: code}]
    command: [python3, /code/worker.py]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: code}
data:
  web.py: |
    import contextlib, http.server, uuid, psycopg2, redis

    class Shop(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            item = self.rfile.read(int(self.headers["Content-Length"])).decode()
            redis.Redis("redis").rpush("orders", f"{uuid.uuid4()} {item}")
            self.send_response(202)
            self.end_headers()

        def do_GET(self):
            with contextlib.closing(psycopg2.connect("")) as db, db.cursor() as rows:
                rows.execute("SELECT item FROM orders ORDER BY item")
                self.send_response(200)
                self.end_headers()
                self.wfile.write("".join(f"{item}\n" for item, in rows).encode())

    http.server.ThreadingHTTPServer(("", 8000), Shop).serve_forever()
  worker.py: |
    import contextlib, time, psycopg2, redis

    # An order leaves the queue only once it is in the database.
    while True:
        try:
            queue = redis.Redis("redis", decode_responses=True, socket_timeout=3, socket_connect_timeout=3)
            while order := queue.blmove("orders", "orders", 1, "LEFT", "LEFT"):
                with contextlib.closing(psycopg2.connect(connect_timeout=3)) as db, db, db.cursor() as rows:
                    rows.execute("INSERT INTO orders VALUES (%s, %s) ON CONFLICT DO NOTHING", order.split(" ", 1))
                queue.lrem("orders", 1, order)
        except (redis.RedisError, psycopg2.Error) as error:
            print(error, flush=True)
            time.sleep(1)
---
apiVersion: hearth.dev/v1
kind: Volume
metadata: {name: backups}
spec: {size: 2Gi}
---
# `hearth task run backup` runs it now.
apiVersion: hearth.dev/v1
kind: Task
metadata: {name: backup}
spec:
  schedule: 30 2 * * *
  timeZone: Europe/Berlin
  deadline: 1h
  template:
    imageRef: stack
    envFrom: [{secretRef: {name: database}}]
    volumes: [{name: backups, path: /backups}]
    command: [sh, -ec]
    args:
      - |
        until pg_isready --quiet; do sleep 1; done    # a missed tick runs as the host starts
        pg_dump --file /backups/next
        mv /backups/next /backups/`date +%a`.sql
        ls /backups
