{{- define "container" -}}
name: shop
image: {{ .Values.image }}
env: [{name: VERSION, value: {{ .Values.version }}}]
envFrom: [{secretRef: {name: db}}]
volumeMounts: [{name: code, mountPath: /app}]
command: [python3, /app/shop.py]
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: code}
data:
  shop.py: {{ .Files.Get "shop.py" | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      runtimeClassName: {{ .Values.runtimeClass }}
      containers:
        - {{ include "container" . | indent 10 | trim }}
          args: [serve]
          readinessProbe: {httpGet: {path: /ready, port: 8000}, periodSeconds: 2, timeoutSeconds: 30}
      volumes: [{name: code, configMap: {name: code}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8000}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  rules:
    - host: web.default.localhost
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "post-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      runtimeClassName: {{ .Values.runtimeClass }}
      restartPolicy: Never
      containers:
        - {{ include "container" . | indent 10 | trim }}
          args: [migrate]
      volumes: [{name: code, configMap: {name: code}}]
---
apiVersion: v1
kind: Pod
metadata: {name: check, annotations: {helm.sh/hook: test}}
spec:
  runtimeClassName: {{ .Values.runtimeClass }}
  restartPolicy: Never
  containers:
    - {{ include "container" . | indent 6 | trim }}
      args: [check]
  volumes: [{name: code, configMap: {name: code}}]
