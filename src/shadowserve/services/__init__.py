"""Endpoints at work: their releases, the gateway that serves them, and the processes that shadow them."""
