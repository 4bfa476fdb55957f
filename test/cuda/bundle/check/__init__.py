"""The runner of the GPU check. It needs only the standard library of Python 3.11."""
