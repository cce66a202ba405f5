# deploy/new-secrets && docker compose up --build --wait      See docs/how-to/deployment.md.
name: shunter

x-environment: &environment
  SHUNTER_CONFIG: /etc/shunter/shunter.toml
  SHUNTER_NATS_URL: nats://shunter:${NATS_PASSWORD:?Run deploy/new-secrets}@nats:4222
  SHUNTER_GATEWAY_URL: http://gateway:8700
  SHUNTER_OTLP_ENDPOINT: ${SHUNTER_OTLP_ENDPOINT:-}

x-postgres: &postgres
  SHUNTER_POSTGRES_URL: ${POSTGRES_URL:?Run deploy/new-secrets}

x-valkey: &valkey
  SHUNTER_REDIS_URL: redis://:${VALKEY_PASSWORD:?Run deploy/new-secrets}@valkey:6379/0

x-config: &config ${CONFIG_DIR:-./deploy/config}:/etc/shunter:ro

x-service: &service
  restart: unless-stopped
  logging: {driver: local} # It rotates, unlike the default.

x-timing: &timing {interval: 10s, timeout: 5s, retries: 3, start_period: 2m}

# No worker has a name, a published port or a volume of its own, so each can be scaled.
x-worker: &worker
  <<: *service
  image: shunter:local
  pull_policy: never
  environment: *environment
  volumes: [*config]
  extra_hosts: ["host.docker.internal:host-gateway"] # For an Ollama on the host.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  # Workers wait for PostgreSQL and Valkey themselves, and most tasks need neither.
  depends_on:
    nats: {condition: service_healthy}
  healthcheck:
    <<: *timing
    test:
      - CMD
      - python
      - -Ic
      - from urllib.request import *; build_opener(ProxyHandler({})).open("http://127.0.0.1:8700/readyz")

services:
  gateway:
    <<: *worker
    build: . # The one image, which the other workers use too.
    pull_policy: build
    command: worker gateway --port 8700
    stop_grace_period: 135s # Past stop_write_seconds.
    environment:
      <<: [*environment, *valkey]
      SHUNTER_ADMIN_TOKEN: ${SHUNTER_ADMIN_TOKEN:?Run deploy/new-secrets}
    env_file:
      - {path: deploy/gateway.env, required: false}
    ports: ["127.0.0.1:${GATEWAY_PORT:-8700}:8700"]

  triage:
    <<: *worker
    command: worker triage --port 8700

  planner:
    <<: *worker
    command: worker planner --port 8700

  executor:
    <<: *worker
    command: worker executor --port 8700
    environment:
      <<: [*environment, *postgres, *valkey]
    env_file:
      - {path: deploy/executor.env, required: false}
      - {path: deploy/git.env, required: false}
    volumes: [*config, data:/var/lib/shunter, tools:/home/shunter]
    stop_grace_period: 135s # Past stop_seconds and stop_write_seconds.

  approval:
    <<: *worker
    command: worker approval --port 8700
    env_file:
      - {path: deploy/approval.env, required: false}

  llm:
    <<: *worker
    command: worker llm --port 8700
    environment:
      <<: [*environment, *postgres, *valkey]
    env_file:
      - {path: deploy/llm.env, required: false}
    stop_grace_period: 135s # Past stop_seconds and stop_write_seconds.

  coding: # Its sandbox needs deploy/compose.sandbox.yml.
    <<: *worker
    command: worker coding --port 8700
    env_file:
      - {path: deploy/coding.env, required: false}
      - {path: deploy/git.env, required: false}
    volumes: [*config, data:/var/lib/shunter, agents:/home/shunter]

  ailog:
    <<: *worker
    command: worker ailog --port 8700
    environment:
      <<: [*environment, *postgres]

  nats:
    <<: *service
    image: nats:2.15-alpine
    command: nats-server -c /etc/nats/server.conf --pid nats.pid
    environment: # NATS parses a variable's value as config, hence the quotes.
      NATS_PASSWORD: '"${NATS_PASSWORD:?Run deploy/new-secrets}"'
      NATS_PASSWORD_DEFAULT: '"${NATS_PASSWORD_DEFAULT:?Run deploy/new-secrets}"'
    env_file:
      - {path: deploy/nats.env, required: false}
    volumes: [./deploy/nats:/etc/nats:ro, nats:/data]
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    stop_grace_period: 60s
    healthcheck:
      <<: *timing
      # After a full disk a stream refuses writes until a restart, and Compose restarts only a
      # container that has ended. So a server that has started, and is unhealthy, is told to quit.
      test:
        - CMD
        - sh
        - -c
        - |
          holds() { wget -q -Y off -O /dev/null "http://127.0.0.1:8222/healthz$$1"; }
          holds "?js-server-only=true" || exit 1
          holds || { nats-server --signal quit=nats.pid; exit 1; }

  postgres:
    <<: *service
    image: pgvector/pgvector:pg18-trixie
    environment:
      POSTGRES_USER: shunter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run deploy/new-secrets}
    volumes: [postgres:/var/lib/postgresql]
    shm_size: 256m
    stop_grace_period: 60s
    healthcheck:
      <<: *timing
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, shunter]

  valkey: # It holds only what may vanish, so it has no volume.
    <<: *service
    image: valkey/valkey:9
    command:
      - valkey-server
      - --requirepass
      - ${VALKEY_PASSWORD:?Run deploy/new-secrets}
      - --save
      - ""
      - --maxmemory
      - 256mb
      - --maxmemory-policy
      - allkeys-lru
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?Run deploy/new-secrets}
    healthcheck:
      <<: *timing
      test: [CMD, valkey-cli, -e, -p, "6379", ping]

  ollama:
    <<: *service
    profiles: [ollama]
    image: ollama/ollama:0.24.0
    environment:
      OLLAMA_NO_CLOUD: "1"
    volumes: [ollama:/root/.ollama]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      <<: *timing
      test: [CMD, ollama, list]

  jaeger: # Set SHUNTER_OTLP_ENDPOINT=http://jaeger:4318. It keeps traces in memory.
    <<: *service
    profiles: [tracing]
    image: jaegertracing/jaeger:2.5.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  nats:
  postgres:
  data: # The projects' mirrors, and the clones of running jobs.
  tools: # The executor's home, where MCP servers keep their files.
  agents: # The coding worker's home, where agents are installed.
  ollama:
