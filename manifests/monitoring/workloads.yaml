apiVersion: v1
kind: Namespace
metadata: {name: monitoring}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: read-metrics}
rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read-metrics}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}]
---
# The metrics name the objects of every namespace, and whoever reaches Alertmanager can silence it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-each-other}
spec:
  podSelector: {}
  ingress: [{from: [{podSelector: {}}]}]
---
# It has no claim, so that it can start on another host and tell of the one that was lost.
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus}
spec:
  selector: {matchLabels: {app: prometheus}}
  template:
    metadata: {labels: {app: prometheus}}
    spec:
      serviceAccountName: prometheus
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          args:
            - --config.file=/config/prometheus.yaml
            - --storage.tsdb.path=/data
            - --storage.tsdb.retention.size=1GB
          readinessProbe: {httpGet: {path: /-/ready, port: 9090}, periodSeconds: 2}
          resources: {requests: {cpu: 50m, memory: 128Mi}}
          volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
      volumes:
        - {name: config, configMap: {name: prometheus}}
        - {name: data, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: alertmanager}
spec:
  selector: {matchLabels: {app: alertmanager}}
  template:
    metadata: {labels: {app: alertmanager}}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: alertmanager
          image: prom/alertmanager:v0.28.1
          args: [--config.file=/config/alertmanager.yaml, --storage.path=/data, --cluster.listen-address=]
          readinessProbe: {httpGet: {path: /-/ready, port: 9093}, periodSeconds: 2}
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
      volumes:
        - {name: config, secret: {secretName: alertmanager}}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: alertmanager}
spec:
  selector: {app: alertmanager}
  ports: [{port: 9093}]
