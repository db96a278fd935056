# cp .env.example .env, fill it in, then: docker compose up --build --detach

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args:
    FLAVOUR: ${AFFECTSCOPE_FLAVOUR:-cpu}

x-lasting: &lasting
  restart: unless-stopped
  logging:
    driver: local # which rotates

x-replica: &replica
  <<: *lasting
  build: *build
  # Caddy passes on the client's Host. Prometheus asks for a replica by its own name.
  command: >-
    serve --host 0.0.0.0 --policy /etc/affectscope/policy.toml
    --allow-host ${AFFECTSCOPE_HOST:?set it in .env to the name that clients use}
    --allow-host replica-1 --allow-host replica-2
    ${AFFECTSCOPE_FLAGS:-}
  environment:
    AFFECTSCOPE_DB: postgresql://affectscope@postgres/affectscope
    # Apart from the URL, a password needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    # With no value here, each is passed on only if it is set.
    AFFECTSCOPE_UPSTREAM_KEY:
    AFFECTSCOPE_WEBHOOK_URL:
    AFFECTSCOPE_WEBHOOK_SECRET:
    AFFECTSCOPE_WEBHOOK_FORMAT:
    AFFECTSCOPE_THREADS:
    HF_TOKEN:
  volumes:
    - ./policy.toml:/etc/affectscope/policy.toml:ro
    - keys:/keys:ro
    - backlog:/backlog # what waits for PostgreSQL outlives the container
    - models:/home/affectscope/.cache
  extra_hosts:
    - host.docker.internal:host-gateway
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s
  depends_on:
    keys:
      condition: service_completed_successfully
    postgres:
      condition: service_healthy

services:
  replica-1: *replica
  replica-2: *replica

  # Runs once at each start. By hand: docker compose run --rm keys add acme
  keys:
    build: *build
    entrypoint: [keys.sh]
    command: [list]
    environment:
      SCRAPE_KEY_FILE: /scrape/key
    volumes:
      - keys:/keys
      - scrape:/scrape
    network_mode: none

  caddy:
    <<: *lasting
    image: caddy:2.11.2-alpine
    environment:
      SITE: ${AFFECTSCOPE_SCHEME:-https}://${AFFECTSCOPE_HOST:?set it in .env to the name that clients use}
      REPLICAS: replica-1:8000 replica-2:8000
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    depends_on: [replica-1, replica-2]

  postgres:
    <<: *lasting
    image: postgres:15.14-bookworm
    environment:
      POSTGRES_USER: affectscope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - store:/var/lib/postgresql/data
    shm_size: 256m
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=affectscope]
      interval: 2s
      retries: 60

  prometheus:
    <<: *lasting
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"] # it asks for no password
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - scrape:/etc/scrape:ro
      - metrics:/prometheus
    depends_on:
      keys:
        condition: service_completed_successfully

  grafana:
    <<: *lasting
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/affectscope.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  backlog:
  certificates:
  grafana:
  keys:
  metrics:
  models:
  scrape:
  store:
