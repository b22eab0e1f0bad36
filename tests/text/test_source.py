import codecs

import pytest

from matrix.text.problem import InputError
from matrix.text.source import Span, decode_source, repository_root

TEXT = "name: café\r\nnodes: 4\n"


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_decodes_and_encodes_back_byte_for_byte(codec, marked):
    data = ("\ufeff" * marked + TEXT).encode(codec)
    source = decode_source("f", data)
    assert (source.text, source.encode(source.text)) == (TEXT, data)


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_byte_that_is_not_text_is_located(mark):
    with pytest.raises(InputError, match="0xe9 is not UTF-8") as raised:
        decode_source("f", mark + b"a: 1\nb: caf\xe9\n")
    assert raised.value.problems[0].location.line == 2


def test_a_span_knows_its_line_and_column():
    place = Span(decode_source("f", TEXT.encode()), TEXT.index("4"), len(TEXT) - 1).location
    assert (place.line, place.column, place.excerpt) == (2, 8, "nodes: 4")


def test_the_root_is_the_nearest_marked_folder(write, tmp_path):
    write(".git/HEAD", "")
    folder = write("a/.gitlab-ci.yml", "").parent
    assert repository_root(folder / "b") == tmp_path
    assert repository_root(folder / "b", ".gitlab-ci.yml") == folder
