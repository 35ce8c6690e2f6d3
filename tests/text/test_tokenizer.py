from skincaption.text import END, PADDING, START, UNKNOWN
from skincaption.text.tokenizer import Tokenizer, WordTokenizer

TEXTS = ["Full-thickness dysplasia, 2.5 mm (left). It's not eroded.", "Thin keratosis."]


def test_word_pieces_decode_to_the_text():
    tokenizer = Tokenizer.learn(TEXTS * 20, 100, whole_words=["Solar-damaged"])
    tokens = tokenizer.encode(TEXTS, 64)
    assert [tokenizer.decode(row) for row in tokens] == TEXTS
    assert (tokens[1, 0], tokens[0, -1], tokens[1, -1]) == (START, END, PADDING)
    assert [tokenizer.tokens[token] for token in tokenizer.split(["solar damaged"])[0]] == [
        "solar",
        "damaged",
    ]
    cut = tokenizer.encode(TEXTS, 8)
    assert (cut.shape, cut[0, -1], tokenizer.decode(cut[1])) == ((2, 8), END, TEXTS[1])


def test_whole_words_keep_hyphens_and_decimals_and_lose_rare_words():
    tokenizer = WordTokenizer.count([*TEXTS, TEXTS[0]], min_count=2, size=100)
    assert {"full-thickness", "2.5", ",", "."} <= set(tokenizer.tokens)
    first, second = tokenizer.rows(TEXTS, 6)
    assert (tokenizer.decode(first), first[-1]) == ("Full-thickness dysplasia, 2.5", END)
    assert list(second) == [START, UNKNOWN, UNKNOWN, tokenizer.tokens.index("."), END, PADDING]
