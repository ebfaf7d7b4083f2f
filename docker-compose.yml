# docker compose up                  Kafka, Postgres, the worker, serve, Prometheus and Grafana
# docker compose --profile demo up   the same, with a simulated audience
#
# Kafka is on 127.0.0.1:9092, Grafana on :3000, Prometheus on :9090, /metrics on :9464 and
# /rank on :9465.
# Postgres has no host port: docker compose exec postgres psql --username bandit

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      CLUSTER_ID: YmFuZGl0LXdvcmtlci0wMQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # A reader that came first would otherwise create the ranking topic, uncompacted.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # On the volume, because the offsets in Postgres mean nothing without these logs.
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  # The worker waits for its input topics, and leaves creating them to their owner.
  topics:
    image: apache/kafka:4.3.1
    command:
      - sh
      - -ec
      - |
        for topic in impressions clicks; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 \
            --create --if-not-exists --topic "$$topic" --partitions 4
        done
    depends_on:
      kafka: { condition: service_healthy }

  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: bandit
      # Only the worker can reach this server. Set a password of your own before giving it a port.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-bandit}
    volumes:
      - postgres:/var/lib/postgresql
    networks: [database]
    healthcheck:
      # Over TCP, because the image's set-up runs a temporary server on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, bandit]
      interval: 5s
      start_period: 60s

  worker:
    build: .
    command: [bandit-worker, run]
    restart: unless-stopped
    stop_grace_period: 30s # time for the last commit
    environment:
      BANDIT_KAFKA__BOOTSTRAP: kafka:19092
      BANDIT_DATABASE_URL: postgresql+psycopg://bandit@postgres/bandit
      BANDIT_METRICS__LISTEN: 0.0.0.0:9464
      PGPASSWORD: ${POSTGRES_PASSWORD:-bandit} # outside the URL, where it would need escaping
    networks: [default, database]
    ports:
      - 127.0.0.1:9464:9464
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9464/readyz")
      interval: 10s
      timeout: 5s
      start_period: 60s
    depends_on:
      postgres: { condition: service_healthy }
      topics: { condition: service_completed_successfully }

  serve:
    build: .
    command: [bandit-worker, serve]
    restart: unless-stopped
    stop_grace_period: 30s # time to write the events that are queued
    environment:
      BANDIT_KAFKA__BOOTSTRAP: kafka:19092
      BANDIT_SERVE__LISTEN: 0.0.0.0:9465
      # Only this host can reach the port. Set a token of your own before opening it further.
      BANDIT_SERVE__TOKEN: ${SERVE_TOKEN:-bandit}
    ports:
      - 127.0.0.1:9465:9465
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9465/readyz")
      interval: 10s
      timeout: 5s
      start_period: 60s
    depends_on:
      worker: { condition: service_healthy }

  demo:
    profiles: [demo]
    build: .
    command: [bandit-worker, demo, --send-to-broker]
    init: true # process 1 ignores a SIGTERM that it has no handler for
    environment:
      BANDIT_KAFKA__BOOTSTRAP: kafka:19092
    depends_on:
      worker: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.14.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 30s

  grafana:
    image: grafana/grafana:13.2.1
    restart: unless-stopped
    environment:
      # Anyone on this host may look. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bandit-worker.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s
    depends_on:
      prometheus: { condition: service_healthy }

networks:
  database:
    internal: true

volumes:
  kafka:
  postgres:
  prometheus:
  grafana:
