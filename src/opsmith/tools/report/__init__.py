"""Any trace as one offline page. Python pairs, counts and lays out; the scripts in `assets/` draw."""
