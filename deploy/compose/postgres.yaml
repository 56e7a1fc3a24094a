# Two servers on one PostgreSQL. First run: deploy/make-secrets deploy/secrets
name: wakeq-postgres

x-server: &server
  extends: { file: server.yaml, service: server }
  env_file: ../secrets/postgres.env
  environment:
    WAKEQ_DB: postgres://wakeq@postgres:5432/wakeq
  depends_on:
    postgres: { condition: service_healthy }

services:
  wakeq-1:
    <<: *server
    ports: ["${WAKEQ_PUBLISH:-127.0.0.1}:7717:7717"]

  wakeq-2:
    <<: *server
    # Two builds cannot write one tag at the same time.
    image: wakeq:second
    ports: ["${WAKEQ_PUBLISH:-127.0.0.1}:7718:7717"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    env_file: ../secrets/postgres.env
    environment:
      POSTGRES_USER: wakeq
      POSTGRES_DB: wakeq
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    healthcheck:
      # Over TCP, which the image's set-up server does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, wakeq]
      interval: 2s
      retries: 30

volumes:
  postgres:
