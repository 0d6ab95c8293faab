# A product as a team would write it. $BASE has Debian's PostgreSQL and Redis, with Flask and gunicorn.
x-app: &app
  build: {context: ., args: [BASE]}
  environment: [PGPASSWORD, VERSION]

services:
  db:
    image: ${BASE:?}
    environment: [PGPASSWORD, PGDATA=/var/lib/postgresql/data]
    user: postgres
    command:
      - sh
      - -ec
      - |
        PATH=$$PATH:/usr/lib/postgresql/15/bin
        if [ ! -e $$PGDATA/PG_VERSION ]; then
          echo "$$PGPASSWORD" >/tmp/password
          initdb --auth password --pwfile /tmp/password
          echo 'host all all all password' >>$$PGDATA/pg_hba.conf
        fi
        exec postgres -h '*'
    stop_signal: SIGINT
    volumes: [rows:/var/lib/postgresql]
    healthcheck: {test: /usr/lib/postgresql/15/bin/pg_isready -h 127.0.0.1, interval: 2s, retries: 30}
  cache:
    image: ${BASE:?}
    command: redis-server --protected-mode no --save ""
    expose: [6379]
  migrate:
    <<: *app
    command: python3 shop.py
    depends_on: {db: {condition: service_healthy}}
  web:
    <<: *app
    depends_on:
      cache: {condition: service_started}
      migrate: {condition: service_completed_successfully}
    x-hearth: {hosts: [shop.test], port: 8000}

volumes:
  rows:
    x-hearth:
      size: 1Gi
      annotations: {hearth.dev/backup-schedule: "@yearly"}
