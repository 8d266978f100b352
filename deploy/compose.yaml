# One gateway on the embedded store, behind Caddy. docs/server.md lists the variables to set.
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
      SITEGATE_ON_DEMAND_TLS: "true"
      SITEGATE_TRUSTED_PROXY: ${SUBNET:-10.87.87.0/24} fd3b:9c41:8787::/64 ${TRUSTED_PROXIES:-}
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
      TRUSTED_PROXIES: ${TRUSTED_PROXIES:-}
      GATEWAYS: gateway:8787
    ports: ["80:80", "443:443", "443:443/udp"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "caddy:/data"]
    restart: unless-stopped

networks:
  default:
    # Without IPv6 here, Docker relays all IPv6 visitors from one address of its own.
    enable_ipv6: true
    ipam:
      config: [{subnet: "${SUBNET:-10.87.87.0/24}"}, {subnet: "fd3b:9c41:8787::/64"}]

volumes:
  data:
  caddy:
