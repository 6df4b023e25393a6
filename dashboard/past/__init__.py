"""Faults from before rankwatch, imported from the site's own records."""
