"""Turns a PyTorch decoder into the description that models/imported/description.h reads.

tracing.py exports the model, and lowering.py walks the result. It gives each op to rules.py, which
works on the tensors of values.py. Those gather arithmetic into the expressions of expressions.py,
until steps.py has to store one.
"""


class Unsupported(Exception):
    """The text goes on from an op's name, as in "mixes tokens"."""
