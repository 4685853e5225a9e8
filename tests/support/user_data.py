"""Small tables and treebanks, generated."""

import numpy as np

from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.user.selection import resolve_tasks

NOUNS = [
    a + b for a in ("ba", "ko", "mi", "su", "te", "lo") for b in ("lan", "rek", "tin", "mop", "vul")
]


def load(tasks, seed=1111):
    (task,) = resolve_tasks(tasks)
    return load_examples(task, seed=seed)


def content(examples):
    """(text, class) for each example."""
    return list(zip(examples.sentences, np.array(examples.classes)[examples.labels], strict=True))


def reviews(count=120):
    """(text, label, author) with commas, quotes, accents and labels that look missing."""
    rng, labels = np.random.RandomState(0), ["NA", "None", "null"]
    cues = ['the café, "so" good', "a cold; wet day", "it was late"]
    return [
        (f"{cues[i % 3]} {' '.join(rng.choice(NOUNS, 3))} {i}", labels[i % 3], f"a{i // 4}")
        for i in range(count)
    ]


def treebank(count, seed=0):
    """CoNLL-U: subject, verb, object, and up to five modifiers that attach to any earlier noun."""
    rng, blocks = np.random.RandomState(seed), []
    for number in range(count):
        words = []  # form, part of speech, features, head, relation

        def noun(head, relation, opener=("the", "DET", "det"), words=words):
            plural = rng.rand() < 0.5
            words.append([opener[0], opener[1], "_", len(words) + 2, opener[2]])
            features = f"Number={'Plur' if plural else 'Sing'}"
            words.append([rng.choice(NOUNS) + "s" * plural, "NOUN", features, head, relation])

        noun(3, "nsubj")
        past = rng.rand() < 0.5
        features = f"Tense={'Past' if past else 'Pres'}|VerbForm=Fin"
        words.append([rng.choice(NOUNS) + ("ed" if past else "ize"), "VERB", features, 0, "root"])
        noun(3, "obj")
        for _ in range(rng.randint(6)):
            noun(rng.choice(range(5, len(words) + 1, 2)), "nmod:of", ("of", "ADP", "case"))
        words.append([".", "PUNCT", "_", 3, "punct"])
        lines = [
            f"{i}\t{form}\t_\t{tag}\t_\t{features}\t{head}\t{relation}\t_\t_"
            for i, (form, tag, features, head, relation) in enumerate(words, 1)
        ]
        blocks.append("\n".join([f"# sent_id = {number}", *lines]))
    return "\n\n".join(blocks) + "\n\n"


def save_treebank(folder, sizes):
    """`sizes` has the sentences of each split."""
    folder.mkdir()
    for seed, (split, count) in enumerate(sizes.items()):
        (folder / f"xx-ud-{split}.conllu").write_text(treebank(count, seed))
    return folder
