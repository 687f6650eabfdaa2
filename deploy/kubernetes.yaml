# Three runners: see docs/how-to/cluster.md. This file has not been run yet.
# Set the image, the URL and the views, and create the Secret `materializer` with the key `password`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: materializer
data:
  materializer.toml: |
    ydb.url = "grpcs://ydb.example.com:2135/production"
    ydb.auth.mode = "STATIC"
    ydb.auth.username = "materializer"
    ydb.auth.password.env = "YDB_PASSWORD"
    job.input.file = "views.sql"
    metrics.enabled = true
  views.sql: |
    CREATE MATERIALIZED VIEW order_list AS
    SELECT o.id, c.name AS customer
    FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: materializer
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: materializer}
  template:
    metadata:
      labels: {app: materializer}
    spec:
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: materializer}
      containers:
        - name: materializer
          image: materializer:0.1.0
          args: [run, --cluster, --health, "0.0.0.0:7312"]
          env:
            - name: YDB_PASSWORD
              valueFrom:
                secretKeyRef: {name: materializer, key: password}
          ports:
            - {name: metrics, containerPort: 7311}
            - {name: health, containerPort: 7312}
          # Ready while it is a member of the cluster, so a rolling update waits for each new pod to join.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          # It does not depend on the database, so an outage restarts no pod.
          livenessProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          # The image's working folder, where every command finds materializer.toml.
          volumeMounts:
            - {name: config, mountPath: /etc/materializer, readOnly: true}
      volumes:
        - name: config
          configMap: {name: materializer}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: materializer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: materializer}
