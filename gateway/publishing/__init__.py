"""Changing sites. It reaches storage only through the signer's client, as any API server does."""
