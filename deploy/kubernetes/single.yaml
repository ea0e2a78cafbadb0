# One process, with its state in SQLite on a volume. For more than one, use group.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamminer
  labels:
    app.kubernetes.io/name: streamminer
spec:
  replicas: 1
  serviceName: streamminer
  # Otherwise a pod that is not ready, through wrong settings, holds up its own replacement.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: streamminer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamminer
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamminer
          image: streamminer:0.1.0
          args: [run, -c, /etc/streamminer/streamminer.toml, --state, /var/lib/streamminer/state]
          envFrom:
            - secretRef:
                name: streamminer
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/streamminer, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/streamminer}
      volumes:
        - name: settings
          configMap:
            name: streamminer
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
