"""A site's own record of past faults."""
