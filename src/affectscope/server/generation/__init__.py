"""How a reply is written, followed and remedied, by a local model or an upstream."""
