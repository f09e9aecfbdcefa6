"""From the events of a trace to Trace Event Format."""
