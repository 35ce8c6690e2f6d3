"""The official score of the ImageCLEF 2018 caption task, which NLTK has not reproduced since 3.2."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache

# NLTK's English stop words of 2018 (from the Snowball project), less those with an apostrophe: the score
# deletes punctuation first.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her
        hers herself it its itself they them their theirs themselves what which who whom this that these those
        am is are was were be been being have has had having do does did doing a an the and but if or because
        as until while of at by for with about against between into through during before after above below to
        from up down in out on off over under again further then once here there when where why how all any
        both each few more most other some such no nor not only own same so than too very s t can will just don
        should now d ll m o re ve y ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan
        shouldn wasn weren won wouldn""",
    )
)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CONTRACTION = re.compile(r"\b(?:cannot|gimme|gonna|gotta|lemme)\b|\bwanna(?= |$)")
_ORDERS = 4


def imageclef_bleu(candidate: str, reference: str) -> float:
    """Sentence BLEU from 0 to 1 on stemmed words without stop words, as the 2018 evaluator computed it.

    An n-gram order with no match counts as perfect, so a fixed caption can score well. Always report the
    score beside a fixed-caption and a shuffled baseline.

    Args:
        candidate, reference: The generated caption and the true one.

    Example:
        >>> imageclef_bleu("Masses in the lung", "A mass in a lung.")
        1.0
    """
    made, wanted = _stems(candidate), _stems(reference)
    if not made or not wanted:
        return float(made == wanted)
    log_precisions = []
    for order in range(1, _ORDERS + 1):
        grams = _grams(made, order)
        if not (matches := (grams & _grams(wanted, order)).total()):
            break
        log_precisions.append(math.log(matches / grams.total()))
    if not log_precisions:
        return 0.0
    return math.exp(min(0, 1 - len(wanted) / len(made)) + math.fsum(log_precisions) / _ORDERS)


@lru_cache(2**14)
def _stems(text: str) -> tuple[str, ...]:
    text = text.lower().translate(_NO_PUNCTUATION)
    words = _CONTRACTION.sub(lambda word: f" {word[0][:3]} {word[0][3:]} ", text).split()
    return tuple(_stemmer()(word) for word in words if word not in _STOP_WORDS)


def _grams(words: tuple[str, ...], order: int) -> Counter[tuple[str, ...]]:
    return Counter(words[start : start + order] for start in range(len(words) - order + 1))


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.snowball import EnglishStemmer

    return EnglishStemmer().stem
