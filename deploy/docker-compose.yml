# Two replicas behind nginx, with TLS. docs/deploying.md has the steps.
name: batchwell-replicas

x-replica: &replica
  build: ..
  environment:
    BATCHWELL_TOKEN: ${BATCHWELL_TOKEN:?set BATCHWELL_TOKEN to a long random secret}
    BATCHWELL_WRITE_TOKEN: ${BATCHWELL_WRITE_TOKEN:-}
    BATCHWELL_WORKERS: ${BATCHWELL_WORKERS:-1}
    BATCHWELL_OFFLINE: ${BATCHWELL_OFFLINE:-0}
    BATCHWELL_MIRROR: ${BATCHWELL_MIRROR:-}
    FORWARDED_ALLOW_IPS: 172.29.80.0/24  # Trust nginx's X-Forwarded-* headers.
  volumes:
    - data:/data
  restart: unless-stopped

services:
  # Fixed addresses, because nginx resolves host names only at start-up.
  replica1:
    <<: *replica
    networks:
      default:
        ipv4_address: 172.29.80.11

  replica2:
    <<: *replica
    networks:
      default:
        ipv4_address: 172.29.80.12

  nginx:
    image: nginx:stable-alpine
    ports:
      - "${BATCHWELL_PUBLISH:-127.0.0.1:8443}:8443"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ${BATCHWELL_TLS_DIR:?set BATCHWELL_TLS_DIR to a directory with cert.pem and key.pem}:/etc/nginx/tls:ro
    depends_on:
      replica1:
        condition: service_healthy
      replica2:
        condition: service_healthy
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.80.0/24
          ip_range: 172.29.80.128/25

volumes:
  data:
