"""Who changed the site's set-up or took a node out, when and why."""
