"""The signed storage proxy: `/o/<key>`, `/o-list`, `/o-copy` and `/o-collect`."""
