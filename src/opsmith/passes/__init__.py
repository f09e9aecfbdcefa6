"""Rewrites from graph to graph, and the memory planner. Which of them run is for a backend to say."""
