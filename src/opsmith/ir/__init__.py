"""Types, graphs and the operator interface: what every other part speaks."""
