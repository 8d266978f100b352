"""The signed storage proxy: `/o/<key>`, `/o-list` and `/o-copy`."""
