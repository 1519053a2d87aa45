"""A run's `report.html`, and the journal of what the run said. Only `page` is slow to import."""
