"""What can be worked out from plans and logs. Nothing here draws or prints."""
