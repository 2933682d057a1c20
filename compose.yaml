# An API server and a worker on one PostgreSQL. Not run by the project's tests.
#
#   export BAHI_ADMIN_KEY=... SUPERUSER_PASSWORD=... OWNER_PASSWORD=... SERVING_PASSWORD=...
#   docker compose up
#
# The passwords go into URLs and SQL, so use only letters and digits.

x-bahi: &bahi
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres: {condition: service_healthy}
  volumes: ["data:/data"]  # The vault and the signing keys, which both servers need.
  environment:
    BAHI_ADMIN_KEY: ${BAHI_ADMIN_KEY:?}
    BAHI_DATABASE: postgresql://ledger:${SERVING_PASSWORD:?}@postgres/ledger
    BAHI_OWNER_DATABASE: postgresql://ledger_owner:${OWNER_PASSWORD:?}@postgres/ledger

services:
  api:
    <<: *bahi
    command: [serve, --role, api]
    ports: ["127.0.0.1:8470:8470"]

  worker:
    <<: *bahi
    command: [serve, --role, worker]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${SUPERUSER_PASSWORD:?}
    configs:
      - {source: roles, target: /docker-entrypoint-initdb.d/roles.sql}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

configs:
  roles:
    content: |
      CREATE ROLE ledger_owner LOGIN PASSWORD '${OWNER_PASSWORD:?}';
      CREATE ROLE ledger LOGIN PASSWORD '${SERVING_PASSWORD:?}';
      CREATE DATABASE ledger OWNER ledger_owner;

volumes:
  data:
  postgres:
