"""A table of scored pairs, most of which are training pairs."""

import numpy as np
import pandas as pd

from tests.support.user_data import NOUNS

TRAIN, DEV, TEST = 400, 20, 20


def save_scored_pairs(path):
    """Write the table with its splits in a random order, and return it. All texts differ."""
    rng, count = np.random.RandomState(0), TRAIN + DEV + TEST
    texts = [f"{rng.choice(NOUNS)} the {number} a" for number in range(2 * count)]
    splits = rng.permutation(["train"] * TRAIN + ["dev"] * DEV + ["test"] * TEST)
    scores = rng.uniform(0, 5, count).round(2)
    table = pd.DataFrame(
        {"text": texts[::2], "text2": texts[1::2], "score": scores, "split": splits}
    )
    table.to_csv(path, index=False)
    return table


def used_texts(table):
    """The dev and test texts, and the sample for CKA that every release has drawn."""
    texts = table[["text", "text2"]].to_numpy()
    sample = np.random.RandomState(0).permutation(texts.size)[:256]
    return {*texts[table["split"] != "train"].ravel(), *texts.ravel()[sample]}
