# Two gateways on one MinIO bucket, behind Caddy. docs/deploy.md lists the variables to set.
name: sitegate

x-gateway: &gateway
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    SITEGATE_STORE: s3://sitegate
    SITEGATE_PUBLIC_URL: ${PUBLIC_URL:?the origin that visitors use}
    SITEGATE_CUSTOM_HOST: ${CUSTOM_HOSTS:-}
    SITEGATE_TRUSTED_PROXY: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 # only Caddy can connect
    OBJECT_PROXY_SECRET: ${OBJECT_PROXY_SECRET:?32 characters or more}
    OBJECT_PROXY_SECRET_PREVIOUS: ${OBJECT_PROXY_SECRET_PREVIOUS:-}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: gateway
    AWS_SECRET_ACCESS_KEY: ${BUCKET_SECRET:?8 to 40 characters}
  depends_on:
    bucket:
      condition: service_completed_successfully
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s # requests under way get 20 s
  restart: unless-stopped

x-minio-image: &minio-image minio/minio:RELEASE.2025-01-20T14-49-07Z

services:
  gateway-1: *gateway
  gateway-2: *gateway

  minio:
    image: *minio-image
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: admin
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?8 characters or more}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]
    restart: unless-stopped

  bucket:
    image: *minio-image
    entrypoint: [sh, /deploy/create-bucket.sh]
    environment:
      MC_HOST_store: http://admin:${MINIO_ROOT_PASSWORD}@minio:9000
      BUCKET_SECRET: ${BUCKET_SECRET}
    volumes: [".:/deploy:ro"]
    depends_on: [minio]

  caddy:
    image: caddy:2
    environment:
      PUBLIC_URL: ${PUBLIC_URL}
      SITE_HOSTS: ${SITE_HOSTS:-}
      GATEWAYS: gateway-1:8787 gateway-2:8787
    ports: ["80:80", "443:443", "443:443/udp"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "caddy:/data"]
    depends_on: [gateway-1, gateway-2]
    restart: unless-stopped

volumes:
  minio:
  caddy:
