"""`sitegate console`: pages on the user's own machine, which show what the API answers."""
