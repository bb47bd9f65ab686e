# The whole loop on one machine, with made-up page views: `docker compose up --detach`.
# For Kafka and Redis alone: `docker compose up --detach --wait kafka redis`.
#
#   From the host:     kafka://127.0.0.1:9092/TOPIC   redis://127.0.0.1:6379
#   From a container:  kafka://kafka:19092/TOPIC      redis://redis:6379
#   Grafana:           http://127.0.0.1:3000
#   Prometheus:        http://127.0.0.1:9090
#   The page:          http://127.0.0.1:8000, with the token from `docker compose exec serve cat /secrets/token`
#
# Only the page asks who you are, so all ports are published on loopback only.

x-streambird: &streambird
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  stop_grace_period: 45s
  cap_drop: [ALL]
  environment:
    STREAMBIRD_STORE: redis://redis:6379
  depends_on:
    setup: {condition: service_completed_successfully}

x-ready: &ready
  test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
  interval: 15s
  timeout: 5s
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "127.0.0.1:9092", "--list"]
      interval: 15s
      timeout: 15s
      retries: 8

  redis:
    image: redis:7
    restart: unless-stopped
    command: ["redis-server", "/etc/redis/redis.conf", "--protected-mode", "no"]
    ports:
      - "127.0.0.1:6379:6379"
    volumes:
      - ./deploy/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 5s
      timeout: 5s
      retries: 12

  # Makes the topic and a random token, unless they exist.
  setup:
    <<: *streambird
    restart: "no"
    entrypoint: ["python", "/example/traffic.py", "setup", "kafka:19092", "example-views", "/secrets/token"]
    volumes:
      - ./deploy/example:/example:ro
      - secrets:/secrets
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  generator:
    <<: *streambird
    entrypoint: ["python", "/example/traffic.py", "flow", "kafka:19092", "example-views"]
    volumes:
      - ./deploy/example:/example:ro

  stream:
    <<: *streambird
    command: ["stream", "/example/website.py", "kafka://kafka:19092/example-views", "--metrics", "0.0.0.0:9464"]
    volumes:
      - ./deploy/example:/example:ro
    healthcheck: *ready

  archive:
    <<: *streambird
    command:
      ["archive", "kafka://kafka:19092/example-views", "/archive/views", "--flush-seconds", "${FLUSH_SECONDS:-60}",
       "--metrics", "0.0.0.0:9464"]
    volumes:
      - archive:/archive
    healthcheck: *ready

  # Every five minutes and not every night, so that there is something to see.
  backfill:
    <<: *streambird
    entrypoint:
      - sh
      - -c
      - while sleep ${BACKFILL_SECONDS:-300}; do streambird backfill /example/website.py /archive/views; done
    volumes:
      - ./deploy/example:/example:ro
      - archive:/archive:ro

  serve:
    <<: *streambird
    command:
      ["serve", "/example/website.py", "--listen", "0.0.0.0:8000", "--token-file", "/secrets/token",
       "--export", "pages:top=5,last=5m,value=views"]
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - ./deploy/example:/example:ro
      - secrets:/secrets:ro
    healthcheck:
      <<: *ready
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - secrets:/secrets:ro
    depends_on:
      setup: {condition: service_completed_successfully}

  # It has no accounts, and so no default password. Anyone who can reach it may look.
  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:3000:3000"
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streambird.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      prometheus: {condition: service_started}

volumes:
  kafka:
  redis:
  archive:
  secrets:
  prometheus:
