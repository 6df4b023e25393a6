"""The site's rules: stored, applied and rehearsed."""
