"""Sitegate: publishes and serves static sites from an object store."""
