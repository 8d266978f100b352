"""Deleting old versions: `old_versions.py` applies the policies, and `purge.py` erases at once."""
