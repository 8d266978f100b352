"""Every action of the API. Each is a REST route, its description in OpenAPI, and an MCP tool."""

from gateway.api.routes import (
    baseline,
    drafts,
    files,
    health,
    overview,
    previews,
    settings,
    sites,
    tokens,
    traffic,
    uploads,
    versions,
)

ENDPOINTS = [
    endpoint
    for module in (
        health,
        tokens,
        sites,
        overview,
        previews,
        versions,
        files,
        settings,
        traffic,
        drafts,
        baseline,
        uploads,
    )
    for endpoint in module.routes
]
