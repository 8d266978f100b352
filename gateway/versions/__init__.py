"""Reading a site: its head, ledger, history and versions, and what they need of the store."""
