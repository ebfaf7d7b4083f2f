"""The Ranker over HTTP, for services in any language. It needs the `serve` extra."""
