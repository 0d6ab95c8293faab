apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {PASSWORD: only-for-this-test}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      runtimeClassName: {{ .Values.runtimeClass }}
      securityContext: {runAsUser: 1001, runAsGroup: 1001, fsGroup: 1001, runAsNonRoot: true}
      initContainers:
        - name: init
          image: {{ .Values.image }}
          command:
            - sh
            - -ec
            - |
              printf 'postgres:x:1001:1001::/data:/bin/sh\n' >/run/postgresql/passwd
          volumeMounts: [{name: run, mountPath: /run/postgresql}]
      containers:
        - name: postgres
          image: {{ .Values.image }}
          command:
            - sh
            - -ec
            - |
              PATH=$PATH:/usr/lib/postgresql/15/bin
              if [ ! -e /data/ready ]; then
                rm -rf $PGDATA
                echo "$PASSWORD" >/run/postgresql/password
                initdb --auth password --pwfile /run/postgresql/password
                echo 'host all all all password' >>$PGDATA/pg_hba.conf
                touch /data/ready
              fi
              exec postgres -h '*'
          env: [{name: PGDATA, value: /data/db}]
          envFrom: [{secretRef: {name: db}}]
          lifecycle: {preStop: {exec: {command: [/usr/lib/postgresql/15/bin/pg_ctl, stop, --mode, fast, --no-wait]}}}
          readinessProbe: {exec: {command: [/usr/lib/postgresql/15/bin/pg_isready, -h, 127.0.0.1]}, periodSeconds: 3, timeoutSeconds: 30}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: run, mountPath: /run/postgresql}
            - {name: run, mountPath: /etc/passwd, subPath: passwd}
      volumes: [{name: run, emptyDir: {}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app: db}, ports: [{port: 5432}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      runtimeClassName: {{ .Values.runtimeClass }}
      containers:
        - name: redis
          image: {{ .Values.image }}
          command: [redis-server, --protected-mode, "no", --save, ""]
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1, timeoutSeconds: 30}
---
apiVersion: v1
kind: Service
metadata: {name: cache}
spec: {selector: {app: cache}, ports: [{port: 6379}]}
