# An application with chproxy-wal as a native sidecar (Kubernetes 1.29 or later). Set both images
# and ClickHouse's two addresses, and create the secret:
#
#   kubectl create secret generic chproxy-wal --from-literal=password=...
#
# It is a StatefulSet so that a replaced pod gets its volume back. With an emptyDir in its place,
# acknowledged rows that are still pending or in quarantine are LOST whenever the pod is deleted,
# evicted or rolled, or its node dies.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  serviceName: app
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: app}
  # A volume left by scaling down may still hold rows: `chproxy-wal drain` ships them.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8124"
    spec:
      # The application's time to stop, plus the sidecar's shutdown timeout.
      terminationGracePeriodSeconds: 100
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: chproxy-wal
          image: chproxy-wal:latest
          # This makes it a sidecar: it starts before the application, and gets SIGTERM only after
          # the application has exited. It then drains for up to the shutdown timeout.
          restartPolicy: Always
          env:
            - {name: CHPROXY_WAL_CLICKHOUSE_URL, value: "http://clickhouse:8123"}
            - {name: CHPROXY_WAL_CLICKHOUSE_NATIVE_ADDRESS, value: "clickhouse:9000"}
            - {name: CHPROXY_WAL_SERVER_NATIVE_LISTEN, value: "127.0.0.1:9001"}
            - {name: CHPROXY_WAL_CLICKHOUSE_USER, value: app}
            - {name: CHPROXY_WAL_CLICKHOUSE_PASSWORD_FILE, value: /etc/chproxy-wal/password}
            - {name: CHPROXY_WAL_STORAGE_MAX_DISK, value: 8GiB}
            - {name: CHPROXY_WAL_SERVER_SHUTDOWN_TIMEOUT, value: 60s}
          ports:
            - {name: chproxy-wal, containerPort: 8124}
          startupProbe:
            httpGet: {path: /healthz, port: 8124}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: 8124}
            timeoutSeconds: 5
          # Ready means "can store": it stays true while ClickHouse is down. A full log takes the
          # whole pod out of its Service; remove this probe if the application should serve on.
          readinessProbe:
            httpGet: {path: /readyz, port: 8124}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            # Enough for the default limits. To lower it, lower CHPROXY_WAL_LIMITS_MAX_IN_FLIGHT and
            # CHPROXY_WAL_LIMITS_MAX_CONNECTIONS as docs/configuration.md describes.
            limits: {memory: 1152Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: wal, mountPath: /var/lib/chproxy-wal}
            - {name: password, mountPath: /etc/chproxy-wal, readOnly: true}
      containers:
        - name: app
          image: app:latest
          env:
            - {name: CLICKHOUSE_URL, value: "http://127.0.0.1:8124"}
            - {name: CLICKHOUSE_NATIVE_URL, value: "tcp://127.0.0.1:9001"}
      volumes:
        - name: password
          secret: {secretName: chproxy-wal}
  volumeClaimTemplates:
    - metadata:
        name: wal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
