# Apply this with either single.yaml or group.yaml. Both read the Secret "streamminer":
#
#   kubectl create secret generic streamminer \
#     --from-literal=STREAMMINER_WEB__TOKEN=$(openssl rand -hex 24)
#
# Each of its keys becomes a variable, which the settings can name as ${KEY}.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamminer
  labels:
    app.kubernetes.io/name: streamminer
data:
  streamminer.toml: |
    name = "shops"

    [source]
    url = "kafka://kafka:9092/sales"

    [time]
    zone = "Europe/London"

    [limits]
    threads = 2

    [web]
    listen = "0.0.0.0:8080"

    [[subscribers]]
    url = "kafka://kafka:9092/events"
---
apiVersion: v1
kind: Service
metadata:
  name: streamminer
  labels:
    app.kubernetes.io/name: streamminer
spec:
  selector:
    app.kubernetes.io/name: streamminer
  # A pod is not ready while Kafka is away, and that is when its dashboard and metrics are wanted.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 8080
      targetPort: http
