"""The signed storage proxy serves `/o/<key>`, `/o-list`, `/o-copy` and `/o-collect`."""
