"""The `sitegate` command."""
