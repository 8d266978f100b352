# One gateway on the embedded store, behind Caddy. docs/deploy.md lists the variables to set.
name: sitegate

services:
  gateway:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      SITEGATE_PUBLIC_URL: ${PUBLIC_URL:?the origin that visitors use}
      SITEGATE_SITE_DOMAIN: ${SITE_DOMAIN:-}
      SITEGATE_CUSTOM_HOST: ${CUSTOM_HOSTS:-}
      SITEGATE_TRUSTED_PROXY: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 # only Caddy can connect
      OBJECT_PROXY_SECRET: ${OBJECT_PROXY_SECRET:?32 characters or more}
      OBJECT_PROXY_SECRET_PREVIOUS: ${OBJECT_PROXY_SECRET_PREVIOUS:-}
    volumes: ["data:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # requests under way get 20 s
    restart: unless-stopped

  caddy:
    image: caddy:2
    environment:
      PUBLIC_URL: ${PUBLIC_URL}
      SITE_HOSTS: ${SITE_HOSTS:-}
      GATEWAYS: gateway:8787
    ports: ["80:80", "443:443", "443:443/udp"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "caddy:/data"]
    restart: unless-stopped

volumes:
  data:
  caddy:
