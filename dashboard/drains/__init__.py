"""Taking a node out of service, and bringing it back."""
