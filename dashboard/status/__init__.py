"""How rankwatch itself is doing."""
