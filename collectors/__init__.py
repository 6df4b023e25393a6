"""What runs on a node. Python 3.9, the standard library and pynvml are all that it may assume."""

__version__ = "0.1.0"
