"""Tables and the JSON report."""
