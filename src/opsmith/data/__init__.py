"""Users' files to arrays and back: NumPy files, raw binary, numbers as text, images and labels."""
