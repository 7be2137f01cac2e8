"""One gateway worker: from bytes on a socket to a logged answer."""
