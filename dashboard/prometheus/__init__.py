"""Takes DCGM's metrics from Prometheus, for nodes that have no agent."""
