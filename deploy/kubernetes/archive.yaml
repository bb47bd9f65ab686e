apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streambird-archive
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# The folder admits one archiver, so the old one stops before the new one starts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streambird-archive
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: streambird-archive}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streambird-archive}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: archive
          image: registry.example.com/streambird:0.1.0
          args: ["archive", "$(TOPIC)", "/archive/topic", "--metrics", "0.0.0.0:9464"]
          env:
            - {name: STREAMBIRD_LOG_FORMAT, value: json}
            - {name: TOPIC, valueFrom: {secretKeyRef: {name: streambird, key: TOPIC}}}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 10, timeoutSeconds: 10}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: archive, mountPath: /archive}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: archive, persistentVolumeClaim: {claimName: streambird-archive}}
        - {name: tmp, emptyDir: {}}
---
# For Prometheus, which must also scrape a pod that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: streambird-archive-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: streambird-archive}
