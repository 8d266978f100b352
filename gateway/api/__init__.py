"""The publication API. The endpoints in `routes` give REST, its OpenAPI document, and MCP."""
