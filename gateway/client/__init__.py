"""The API's client, and the work on a folder before it is published. It imports no server."""
