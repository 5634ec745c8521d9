"""Free text as the TF-IDF weights of its words."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxnoise.data.dataset import Slots
from jaxnoise.data.tables.table import sample, tidy

MAX_WORDS_PER_CELL = 256

# Chinese, Japanese and Thai have no spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # `\w` omits accents, and the vowels of Indic scripts.
_WORD = re.compile(f"[{_UNSPACED}\U0001f300-\U0001faff]|(?:[^\\W{_UNSPACED}]|[{_MARKS}])+")
_ASCII_WORD = re.compile(r"\w+")
_SPACED = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_FITTED_CHARACTERS = 2**25


def split(text: str) -> list[str]:
    """The words of a text, in lower case.

    >>> split("Café au lait, 2 杯")
    ['café', 'au', 'lait', '2', '杯']
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(tidy(text).casefold())


def count(text: str) -> int:
    """The words as a reader counts them: an address or a code is one."""
    return len(_SPACED.findall(text))


def fit(cells: np.ndarray, max_words: int) -> tuple[list[str], list[float], int]:
    """Returns the commonest words, their inverse document frequencies, and the slots per cell.

    For a word in `df` of `n` distinct texts, `idf = 1 + ln((1 + n) / (1 + df))`, as in
    scikit-learn. There are enough slots for all the words of 99% of the texts.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    cells = sample(cells)
    mean_length = max(1, int(np.strings.str_len(cells).mean()))
    cells = sample(cells, max(1000, _FITTED_CHARACTERS // mean_length))
    texts = list(dict.fromkeys(cells.tolist()))
    if not any(split(text) for text in texts):
        return [], [], 0

    counter = CountVectorizer(analyzer=split, binary=True)
    occurs = counter.fit_transform(texts)  # [texts, words]
    document_frequency = np.asarray(occurs.sum(axis=0))[0]
    # A word that is in one text alone could only help to memorize that text's label.
    size = min(max_words, np.count_nonzero(document_frequency > 1))
    if not size:
        return [], [], 0
    kept = np.argsort(-document_frequency, kind="stable")[:size]
    vocabulary = counter.get_feature_names_out()[kept].tolist()
    idf = 1 + np.log((1 + len(texts)) / (1 + document_frequency[kept]))

    words_per_text = np.diff(occurs[:, kept].indptr)
    needed = int(np.quantile(words_per_text, 0.99, method="higher"))
    slots = min(max(needed, 1), MAX_WORDS_PER_CELL)
    return vocabulary, idf.round(4).tolist(), slots


def encoder(
    vocabulary: list[str], idf: list[float], slots: int, first_token: int
) -> Callable[[Sequence[str]], np.ndarray]:
    """Returns a function from texts to `[N, slots]` inputs, which hold their heaviest words."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=split, vocabulary=vocabulary, sublinear_tf=True)
    vectorizer.idf_ = np.array(idf)

    def encode(texts: Sequence[str]) -> np.ndarray:
        word_ids, weights = _top_k(vectorizer.transform(texts), slots)
        return Slots.pack(first_token + word_ids, weights)

    return encode


def _top_k(matrix: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns and values of each CSR row's `k` largest entries, padded with 0."""
    num_rows = matrix.shape[0]
    rows = np.repeat(np.arange(num_rows), np.diff(matrix.indptr))
    # Values are at most 1, so this sorts by row, and within a row by falling value.
    order = np.argsort(rows - matrix.data / 2, kind="stable")
    ranks = np.arange(len(rows)) - matrix.indptr[rows]
    kept = ranks < k
    columns, values = np.zeros((num_rows, k)), np.zeros((num_rows, k))
    columns[rows[kept], ranks[kept]] = matrix.indices[order[kept]]
    values[rows[kept], ranks[kept]] = matrix.data[order[kept]]
    return columns, values
