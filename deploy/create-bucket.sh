#!/bin/sh
# Sets up MinIO's bucket, its expiry rules and the gateways' user. Safe to run again.
set -eu
cd "$(dirname "$0")"

mc ready store
mc mb --ignore-existing store/sitegate
mc ilm rule import store/sitegate < lifecycle.json
mc admin policy create store gateway policy.json
mc admin user add store gateway "$BUCKET_SECRET"
mc admin policy attach store gateway --user gateway
