"""Where two models, or one model on two backends, differ."""
