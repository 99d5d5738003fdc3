# One server. docs/deploying.md explains it, and deploy/ has replicas behind nginx.
services:
  batchwell:
    build: .
    ports:
      - "${BATCHWELL_PUBLISH:-127.0.0.1:8000}:8000"
    environment:
      BATCHWELL_TOKEN: ${BATCHWELL_TOKEN:-}
      BATCHWELL_WRITE_TOKEN: ${BATCHWELL_WRITE_TOKEN:-}
      BATCHWELL_WORKERS: ${BATCHWELL_WORKERS:-1}
      BATCHWELL_OFFLINE: ${BATCHWELL_OFFLINE:-0}
      BATCHWELL_MIRROR: ${BATCHWELL_MIRROR:-}
    volumes:
      - data:/data
    restart: unless-stopped

  train:
    profiles: [train]
    build:
      context: .
      target: train
    environment:
      BATCHWELL_URL: http://batchwell:8000
      BATCHWELL_TOKEN: ${BATCHWELL_TOKEN:-}
    depends_on:
      batchwell:
        condition: service_healthy

volumes:
  data:
