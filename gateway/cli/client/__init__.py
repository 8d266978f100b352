"""The work behind the commands that take more than a request or two."""
