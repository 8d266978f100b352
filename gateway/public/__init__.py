"""The public read path: `/p/<key8>/<slug>/`."""
