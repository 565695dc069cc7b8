"""The encodings that files are read in."""

import pytest

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json, read_text, read_toml, read_yaml


def test_only_the_mark_and_line_ends_are_changed(tmp_path):
    (tmp_path / "file").write_bytes("a\r\nb\rc\xa0d".encode("utf-8-sig"))
    assert read_text(tmp_path / "file") == "a\nb\nc\xa0d"


@pytest.mark.parametrize("read", [read_text, read_toml, read_json, read_yaml])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_refused_by_name(tmp_path, read, encoding):
    (tmp_path / "file").write_bytes("\ufeffa = 1".encode(encoding))
    with pytest.raises(BadInput, match="is in UTF-16"):
        read(tmp_path / "file")
