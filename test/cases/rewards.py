"""Rewards for rows of token ids."""


def even_ids(completion_ids, **_):
    return [sum(id % 2 == 0 for id in ids) / len(ids) for ids in completion_ids]


def mean_id(completion_ids, **_):
    return [sum(ids) / len(ids) / 100 for ids in completion_ids]
