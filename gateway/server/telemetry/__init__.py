"""What an operator can have watching a gateway: metrics, an access log and sites' traffic."""
