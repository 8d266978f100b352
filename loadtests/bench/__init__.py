"""Sitegate beside nginx, Caddy and StaticFiles, under wrk. Run it with `make bench`."""
