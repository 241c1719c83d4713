"""The `bucketing` command. `app` declares its subcommands and flags."""
