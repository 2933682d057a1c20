"""What the tests share: servers, databases, a client with shorthand, and the folders below."""
