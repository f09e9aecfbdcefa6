"""A driver for Android's Neural Networks API."""
