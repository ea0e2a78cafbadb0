# Members that share a topic keyed by store, with their state in your PostgreSQL. Members beyond
# the number of partitions stand by.
#
#   kubectl create secret generic streamminer-state --from-literal=url=postgresql://USER:PASSWORD@HOST/DB
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamminer
  labels:
    app.kubernetes.io/name: streamminer
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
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
          args: [run, -c, /etc/streamminer/streamminer.toml]
          envFrom:
            - secretRef:
                name: streamminer
          env:
            - name: STREAMMINER_SERVICE__STATE
              valueFrom:
                secretKeyRef: {name: streamminer-state, key: url}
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
      volumes:
        - name: settings
          configMap:
            name: streamminer
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamminer
  labels:
    app.kubernetes.io/name: streamminer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: streamminer
