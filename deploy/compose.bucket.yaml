# Two gateways on a bucket that you bring, behind Caddy. Use it in place of compose.yaml.
name: sitegate

x-gateway: &gateway
  extends: {file: compose.yaml, service: gateway}
  environment:
    SITEGATE_STORE: ${SITEGATE_STORE:?s3://bucket or s3://bucket/prefix}
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?the bucket's access key}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?the bucket's secret key}
    # These are passed on only if they are set.
    AWS_ENDPOINT_URL:
    AWS_REGION:
    AWS_ALLOW_HTTP:
  volumes: [/data] # each gateway has a data folder of its own

services:
  gateway-1: *gateway
  gateway-2: *gateway

  caddy:
    extends: {file: compose.yaml, service: caddy}
    environment:
      GATEWAYS: gateway-1:8787 gateway-2:8787

networks: # as in compose.yaml, since `extends` does not bring them
  default:
    enable_ipv6: true
    ipam:
      config: [{subnet: "${SUBNET:-10.87.87.0/24}"}, {subnet: "fd3b:9c41:8787::/64"}]

volumes:
  caddy:
