"""Find the commands that a shell script would run, and their words, without running anything."""
