"""A reward as TRL takes one: a list with an entry for each reply in, and a list of numbers out."""


def is_digit(completions: list[str], **_: object) -> list[float]:
    return [float(text in set("0123456789")) for text in completions]
