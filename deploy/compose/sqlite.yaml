# One server on SQLite. First run: deploy/make-secrets deploy/secrets
name: wakeq

services:
  wakeq:
    extends: { file: server.yaml, service: server }
    ports: ["${WAKEQ_PUBLISH:-127.0.0.1}:7717:7717"]
    volumes: ["data:/data"]

volumes:
  data:
