"""The `opsmith` command: one file for each subcommand, which only parses and prints."""
