# Three members that share the topic, with their state in PostgreSQL.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml -f deploy/compose.group.yaml up --build

x-environment: &environment
  STREAMMINER_SERVICE__STATE: postgresql://streamminer@postgres/streamminer
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 24}
  STREAMMINER_WEB__LISTEN: 0.0.0.0:8080
  STREAMMINER_WEB__TOKEN: ${STREAMMINER_WEB__TOKEN}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: streamminer
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streamminer]
      interval: 5s
      retries: 20

  streamminer:
    environment: *environment
    depends_on:
      postgres:
        condition: service_healthy

  member:
    image: streamminer:0.1.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [run, "kafka://kafka:19092/sales", --to, "kafka://kafka:19092/events"]
    environment: *environment
    deploy:
      replicas: 2
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    networks:
      default:
        aliases: [streamminer]  # Prometheus finds every member under this name.
    depends_on:
      streamminer:
        condition: service_started

volumes:
  postgres:
