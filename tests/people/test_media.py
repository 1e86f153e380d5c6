import pytest

from posekit import PosekitError
from posekit.people.media import list_media


def test_pictures_that_cannot_be_decoded_are_named(tmp_path):
    (tmp_path / "phone.HEIC").write_bytes(b"0")
    with pytest.raises(PosekitError, match=r"phone\.HEIC"):
        list_media([tmp_path])
    (tmp_path / "scan.png").write_bytes(b"0")
    files, (message,) = list_media([tmp_path])
    assert files == [tmp_path / "scan.png"] and "phone.HEIC" in message
