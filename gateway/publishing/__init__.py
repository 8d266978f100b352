"""Publishing, as an API server does it: storage is reached only through the signer's client."""
