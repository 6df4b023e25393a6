"""The power and heat of the fleet and of each job, summed as readings arrive."""
