"""Sentences and runs of letters keep their tokens and their bounds."""

import numpy as np
import pytest

import wonham as wh
from wonham.data.files import read_blocks, source

SENTENCES = [
    [("#", "SYM"), ("1", "NUM"), ("NA", "X"), ("won", "VERB")],
    [('"', "PUNCT"), ("We", "PRON"), ("won", "VERB"), ('"', "PUNCT"), (".", "PUNCT")],
    [("Good", "X")],
]
TOKENS, TAGS = ([word[at] for sentence in SENTENCES for word in sentence] for at in (0, 1))


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="f.txt", **options):
        (tmp_path / name).write_text(content)
        return wh.read(tmp_path / name, **options)

    return parse


def texts(data):
    return [data.levels[0][code] for code in data.values[:, 0]]


def corpus(line, above="", below="\n"):
    def lines(sentence):
        return (line.format(n=n, token=token, tag=tag) + "\n" for n, (token, tag) in enumerate(sentence, 1))

    return "".join(above + "".join(lines(sentence)) + below for sentence in SENTENCES)


CONLLU = corpus(
    "{n}\t{token}\tlemma\t{tag}\tx{tag}\t_\t0\troot\t_\t_",
    above="# sent_id = 1\n# text = a\tb\n1-2\tim" + "\t_" * 8 + "\n",
    below="1.1\tgone" + "\t_" * 8 + "\n\n",
)
TAGGED = {
    "CoNLL-U": CONLLU,
    "CoNLL-2000": corpus("{token} NN {tag}"),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + corpus("{token} NN B-NP {tag}") + "-DOCSTART- -X- O O\n",
    "numbered": corpus("{n}\t{token}\t{tag}", above="# from a paper\n"),
    "commented": corpus("{token}\t{tag}", above="# id = 7\n"),
}


@pytest.mark.parametrize("name", ["f.conll", "f.txt"])
@pytest.mark.parametrize("kind", TAGGED)
def test_conll_of_any_width(parse, kind, name):
    data = parse(TAGGED[kind], name)
    assert (texts(data), data.labels.tolist(), data.lengths.tolist()) == (TOKENS, TAGS, [4, 5, 1])


def test_other_columns_of_conll(parse):
    data = parse(CONLLU, columns="lemma", label="XPOS")
    assert (set(texts(data)), data.labels.tolist()) == ({"lemma"}, [f"x{tag}" for tag in TAGS])
    data = parse(TAGGED["CoNLL-2000"], columns=3, label=2, separator="space", header=False)
    assert (texts(data), set(data.labels), data.n_sequences) == (TAGS, {"NN"}, 3)
    (again,) = read_blocks(data.origin.file, "whole", expected={"columns": list(data.columns)})
    assert texts(again) == TAGS
    assert not parse(CONLLU, label="feats").has_labels
    with pytest.raises(wh.DataError, match=r"'token', 'tag'.* from 1 to 3"):
        parse(TAGGED["CoNLL-2000"], "f.conll", label=4)


def test_a_line_of_conll_with_another_width_is_refused(parse):
    with pytest.raises(wh.DataError, match=r"Line 14 .* 'New', 'York', 'NN', 'X', where the others have 3"):
        parse(TAGGED["CoNLL-2000"] + "New York NN X\n", "f.conll")


@pytest.mark.parametrize(("separator", "blank"), [(",", ""), (",", ","), ("\t", ""), (";", '"";""'), (" ", "")])
def test_blank_rows_end_the_sentences_of_a_table(parse, separator, blank):
    content = f"word{separator}pos\n" + corpus("{token}" + separator + "{tag}", below=blank + "\n")
    data = parse(content, "f.csv", columns="word", label="pos")
    assert (texts(data), data.labels.tolist(), data.lengths.tolist()) == (TOKENS, TAGS, [4, 5, 1])
    assert parse(content, "f.csv", columns="word", empty_rows="skip").lengths.tolist() == [10]


def test_blank_rows_do_not_split_a_diary(parse):
    assert parse("day,shoes\n1,wet\n2,dry\n\n3,wet\n4,wet\n", columns="shoes").n_sequences == 1
    assert parse("sky,shoes\nsun,wet\n\n" + "sun,dry\nrain,wet\n" * 5).n_sequences == 1


@pytest.mark.parametrize("pace", ["whole", "blocks", "live"])
def test_empty_rows_split_numbers_on_request(tmp_path, monkeypatch, pace):
    monkeypatch.setattr(source, "BLOCK_BYTES", 32)
    lengths = [7, 1, 12, 3, 9]
    (path := tmp_path / "f").write_text("t,y\n" + "\n\n".join("".join(f"{t},0.5\n" for t in range(n)) for n in lengths))
    blocks = read_blocks(path, pace, time="t", empty_rows="split")
    assert np.bincount(np.concatenate([np.repeat(block.keys, block.lengths) for block in blocks])).tolist() == lengths


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["HTTH", "HHTTT", "TTHH"], {}),
        (["HTTHHT"], {}),
        (["0101101001", "1100101010"], {}),
        (["315116246446644245311321", "6511664531326512456366646"], {}),
        (["MKTAYIAKQRQISFVKSHFSRQ", "MDYKDHDGDYKDHDIDYKDDDDK"], {}),
        (["01", "110", "01"], {"symbols": [0, 1]}),
        (["ab", "cde"], {"format": "letters"}),
    ],
)
def test_a_line_of_letters_is_a_sequence(parse, lines, options):
    data = parse("\n".join(lines) + "\n\n", **options)
    assert (texts(data), data.lengths.tolist()) == (list("".join(lines)), list(map(len, lines)))


def test_letters_between_spaces_are_one_sequence(parse):
    assert texts(parse("H T T H\nT T H H\n")) == list("HTTHTTHH")


def test_a_name_above_letters_is_no_sequence(parse):
    assert parse("sequence\nACGTTGCA\nGGATCCAT\n", "f.csv").lengths.tolist() == [8, 8]


@pytest.mark.parametrize(
    "lines",
    [
        ["ACG", "TTA", "GGC", "CAT"],
        ["AAAA", "AABB"] * 4,
        ["sunny", "rainy", "foggy"],
        ["20240101", "20240102", "20240103"],
    ],
)
def test_short_lines_are_single_values(parse, lines):
    assert parse("\n".join(lines) + "\n", header=False).n_rows == len(lines)


def test_lower_case_is_the_same_base_unless_the_model_has_both(parse):
    assert texts(parse(">x\nACgtacGT\n")) == texts(parse("ACgtacGTACgt\n"))[:8] == list("ACGTACGT")
    assert texts(parse(">x\nAa\n", symbols=["A", "a"])) == ["A", "a"]
    assert wh.HMM([[1]], wh.Categorical([[0.25, 0.75]], ["a", "c"])).log_likelihood(parse(">x\nc\n")) == np.log(0.75)
