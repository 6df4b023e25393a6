"""The one box that finds a node, a GPU, a job or an Xid."""
