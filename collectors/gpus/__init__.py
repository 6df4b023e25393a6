"""A vendor's library may hang in any call, so a child process makes the calls."""
