"""What the tests share: a way to run the tools, an IR builder and references."""
