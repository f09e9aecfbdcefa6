"""Recording what runs in this process. Plain numbers go into a buffer, and become events only when they are read."""
