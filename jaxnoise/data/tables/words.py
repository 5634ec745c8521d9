"""Free text as the TF-IDF weights of its words, and perhaps of its n-grams."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxnoise.data.dataset import Slots
from jaxnoise.data.splitting import most_copies
from jaxnoise.data.tables.table import canonical, sample, tidy

MAX_WORDS_PER_CELL = 256  # And as many again for each of the two kinds of n-gram.

# Chinese, Japanese and Thai have no spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # `\w` omits accents, and the vowels of Indic scripts.
_WORD = re.compile(f"[{_UNSPACED}\U0001f300-\U0001faff]|(?:[^\\W{_UNSPACED}]|[{_MARKS}])+")
# Turns ASCII into lower case, and all that is not in a word into spaces.
_ASCII_WORDS = re.sub(rb"\W", b" ", bytes(range(256))).lower()
_SPACED = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_FITTED_CHARACTERS = 2**25
_RUN = "#"  # Begins a run of characters, to tell it from a word.
_RUN_CHARACTERS = 1000  # Runs are taken from the start of a text; a longer one has words enough.


def split(text: str) -> list[str]:
    """The words of a text, in lower case.

    >>> split("Café au lait, 2 杯")
    ['café', 'au', 'lait', '2', '杯']
    """
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    return _WORD.findall(tidy(text).casefold())


def words_and_pairs(text: str) -> list[str]:
    """The words of a text, and each pair of neighbours.

    >>> words_and_pairs("Not so good")
    ['not', 'so', 'good', 'not so', 'so good']
    """
    words = split(text)
    return [*words, *map(" ".join, itertools.pairwise(words))]


def character_runs(text: str) -> list[str]:
    """The runs of 3 and 4 characters in each word. They serve any language, and survive typos.

    >>> character_runs("Cat")
    ['# ca', '#cat', '#at ', '# cat', '#cat ']
    """
    return [run for word in _opening_words(text) for run in _runs_of_word(word)]


def _opening_words(text: str) -> list[str]:
    return canonical(text[:_RUN_CHARACTERS]).split()


def _runs_of_word(word: str) -> list[str]:
    padded = f" {word} "
    return [_RUN + padded[at : at + n] for n in (3, 4) for at in range(len(padded) - n + 1)]


def count(text: str) -> int:
    """The words as a reader counts them: an address or a code is one."""
    return len(_SPACED.findall(text))


def fit(cells: np.ndarray, max_words: int, ngrams: bool) -> tuple[list[str], list[float], int]:
    """Returns the commonest terms, their inverse document frequencies, and the slots per cell.

    For a term in `df` of `n` distinct texts, `idf = 1 + ln((1 + n) / (1 + df))`, as in
    scikit-learn. There are enough slots for all the terms of 99% of the texts.

    Args:
      cells: The texts.
      max_words: The most terms to keep, of words and again of runs of characters.
      ngrams: Whether pairs of words and runs of characters are terms too.
    """
    cells = sample(cells)
    mean_length = max(1, int(np.strings.str_len(cells).mean()))
    cells = sample(cells, max(1000, _FITTED_CHARACTERS // mean_length))
    # A copy with other quotes or spacing is still a copy. Format 1 told such copies apart, and its
    # runs, which have no n-grams, must find the same vocabulary when they resume.
    copies = collections.Counter(map(canonical, cells.tolist()) if ngrams else cells.tolist())
    texts = list(copies)
    if ngrams:  # A stock answer is in many examples, so it counts twice and keeps its own terms.
        texts += [text for text in copies if text and copies[text] > most_copies(len(cells))]
    vocabulary, idf, terms_per_text = [], [], np.zeros(len(texts), int)
    for analyzer in (words_and_pairs, character_runs) if ngrams else (split,):
        if any(map(analyzer, texts)):
            terms, occurs = _commonest(texts, analyzer, max_words)
            document_frequency = np.asarray(occurs.sum(axis=0))[0]
            vocabulary += terms
            idf += (1 + np.log((1 + len(texts)) / (1 + document_frequency))).round(4).tolist()
            terms_per_text += np.diff(occurs.indptr)
    if not vocabulary:
        return [], [], 0
    needed = int(np.quantile(terms_per_text, 0.99, method="higher"))
    return vocabulary, idf, min(max(needed, 1), MAX_WORDS_PER_CELL * (3 if ngrams else 1))


def _commonest(texts: list[str], analyzer: Callable, max_terms: int) -> tuple[list[str], Any]:
    """Returns the terms that most texts have, and a sparse `[texts, terms]` matrix of where."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=analyzer, binary=True)
    occurs = counter.fit_transform(texts)
    document_frequency = np.asarray(occurs.sum(axis=0))[0]
    # A term that is in one text alone could only help to memorize that text's label.
    size = min(max_terms, np.count_nonzero(document_frequency > 1))
    kept = np.argsort(-document_frequency, kind="stable")[:size]
    return counter.get_feature_names_out()[kept].tolist(), occurs[:, kept]


def encoder(
    vocabulary: list[str], idf: list[float], slots: int, first_token: int, ngrams: bool
) -> Callable[[Sequence[str]], np.ndarray]:
    """Returns a function from texts to `[N, slots]` inputs, which hold their heaviest terms.

    The weights of a text's words have unit length, and so have those of its runs of characters.
    """
    from scipy import sparse

    first_run = sum(not term.startswith(_RUN) for term in vocabulary)
    words, runs = _numbered(vocabulary[:first_run]), _numbered(vocabulary[first_run:])
    idf_of_words, idf_of_runs = np.split(np.array(idf), [first_run])

    def encode(texts: Sequence[str]) -> np.ndarray:
        counts = _counts(list(map(words_and_pairs if ngrams else split, texts)), words)
        tf_idf = _tf_idf(counts, idf_of_words)
        if runs:
            of_runs = _tf_idf(_run_counts(texts, runs), idf_of_runs)
            tf_idf = sparse.hstack([tf_idf, of_runs], format="csr")
        term_ids, weights = _top_k(tf_idf, slots)
        return Slots.pack(first_token + term_ids, weights)

    return encode


def _numbered(terms: Iterable[str]) -> dict[str, int]:
    return {term: number for number, term in enumerate(terms)}


def _counts(terms_by_text: list[list[str]], known: dict[str, int]) -> Any:
    """Returns a sparse `[texts, known]` matrix. Unlike scikit-learn's, this loops only in C."""
    from scipy import sparse

    terms = itertools.chain.from_iterable(terms_by_text)
    columns = np.fromiter(map(known.get, terms, itertools.repeat(-1)), np.int32)
    rows = np.repeat(np.arange(len(terms_by_text)), list(map(len, terms_by_text)))
    found = columns >= 0
    entries = np.ones(found.sum()), (rows[found], columns[found])
    return sparse.csr_array(entries, shape=(len(terms_by_text), len(known)))


def _run_counts(texts: Sequence[str], known: dict[str, int]) -> Any:
    """Cuts each distinct word into runs only once."""
    words_by_text = list(map(_opening_words, texts))
    distinct = _numbered(set(itertools.chain.from_iterable(words_by_text)))
    return _counts(words_by_text, distinct) @ _counts(list(map(_runs_of_word, distinct)), known)


def _tf_idf(counts: Any, idf: np.ndarray) -> Any:
    """Turns each count into `(1 + ln count) · idf`, and gives each row unit length."""
    counts.sort_indices()
    weights = (np.log(counts.data) + 1) * idf[counts.indices]
    rows = _rows(counts)
    counts.data = weights / np.sqrt(np.bincount(rows, weights**2))[rows]
    return counts


def _rows(matrix: Any) -> np.ndarray:
    """Returns the row of each entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _top_k(matrix: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns and values of each CSR row's `k` largest entries, padded with 0."""
    num_rows, rows = matrix.shape[0], _rows(matrix)
    # Values are at most 1, so this sorts by row, and within a row by falling value.
    order = np.argsort(rows - matrix.data / 2, kind="stable")
    ranks = np.arange(len(rows)) - matrix.indptr[rows]
    kept = ranks < k
    columns, values = np.zeros((num_rows, k)), np.zeros((num_rows, k))
    columns[rows[kept], ranks[kept]] = matrix.indices[order[kept]]
    values[rows[kept], ranks[kept]] = matrix.data[order[kept]]
    return columns, values
