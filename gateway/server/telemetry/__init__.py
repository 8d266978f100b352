"""What an operator can have watching a gateway: metrics and an access log."""
