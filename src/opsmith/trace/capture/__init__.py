"""Recording what a board sends, over a serial port or a TCP socket."""
