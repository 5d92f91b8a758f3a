"""ESPnet2."""
