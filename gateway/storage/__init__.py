"""Where objects live. Only `proxy` and `public` use a store directly."""
