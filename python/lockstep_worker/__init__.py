"""What the commands ask of Python. Each module runs in a process of its own: see serving.py."""
