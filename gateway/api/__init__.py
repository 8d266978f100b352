"""The publication API. One table of endpoints gives REST, its OpenAPI document, and MCP."""
