# The gateway, S3 storage and Prometheus on one machine, from the image that the Dockerfile builds:
#   docker compose -f deploy/compose.yaml --env-file deploy/secrets.env up
name: shadowserve

x-storage-keys: &storage-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in secrets.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in secrets.env}

services:
  gateway:
    image: shadowserve
    pull_policy: never
    environment:
      <<: *storage-keys
      SHADOWSERVE_STORE: s3://shadowserve/log
      AWS_ENDPOINT_URL: http://storage:8333
      SHADOWSERVE_PREDICT_KEYS: ${SHADOWSERVE_PREDICT_KEYS:?set it in secrets.env}
      SHADOWSERVE_LABEL_KEYS: ${SHADOWSERVE_LABEL_KEYS:?set it in secrets.env}
      SHADOWSERVE_READ_KEYS: ${SHADOWSERVE_READ_KEYS:?set it in secrets.env}
      SHADOWSERVE_ENTITY_KEY: ${SHADOWSERVE_ENTITY_KEY:-}
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["journal:/data"]
    depends_on: [storage] # so that it is stopped first, and can seal its journal
    stop_grace_period: 60s
    restart: unless-stopped

  storage:
    image: chrislusf/seaweedfs:4.18
    # Only S3, which checks keys, can be reached from outside this container.
    command: >-
      server -dir=/data -filer -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -volume.max=0 -master.volumeSizeLimitMB=1024
    environment: *storage-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    secrets: [read_key]
    restart: unless-stopped

secrets:
  read_key:
    environment: SHADOWSERVE_READ_KEYS

volumes:
  journal:
  store:
  metrics:
