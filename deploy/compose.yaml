# Apache Kafka, a simulated shop, and streamminer with its dashboard on http://127.0.0.1:8080/
#
#   export STREAMMINER_WEB__TOKEN=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build
#
# Add --profile monitoring for Prometheus on port 9090 and Grafana on port 3000.

x-streamminer: &streamminer
  image: streamminer:0.1.0
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    topics:
      condition: service_completed_successfully

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 10

  topics:
    image: apache/kafka:4.4.0
    entrypoint: [sh, -ec]
    command:
      - >
        for topic in sales events; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
        --create --if-not-exists --topic $$topic --partitions 6;
        done
    depends_on:
      kafka:
        condition: service_healthy

  shop:
    <<: *streamminer
    command: [sample, "kafka://kafka:19092/sales", --live, --stores, "6"]

  streamminer:
    <<: *streamminer
    command: [run, "kafka://kafka:19092/sales", --to, "kafka://kafka:19092/events"]
    environment:
      STREAMMINER_WEB__LISTEN: 0.0.0.0:8080
      STREAMMINER_WEB__TOKEN: ${STREAMMINER_WEB__TOKEN:?set it to the output of openssl rand -hex 24}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["state:/var/lib/streamminer"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8080/healthz", timeout=5)
      interval: 30s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    # Prometheus reads no variables in its settings, so the token goes through a file.
    entrypoint: [sh, -ec]
    command:
      - >
        printf %s "$$TOKEN" > /tmp/streamminer-token;
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    environment:
      TOKEN: ${STREAMMINER_WEB__TOKEN}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${STREAMMINER_WEB__TOKEN}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/streamminer.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/streamminer.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/streamminer.json:ro

volumes:
  kafka:
  prometheus:
  state:
