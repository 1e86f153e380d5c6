from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from posekit import PosekitError
from posekit.formats.images import ImageFinder
from posekit.formats.video import VideoInfo, VideoWriter, read_frames, video_info
from posekit.poses import ImageEntry, LabelSet


def test_every_and_start(clip, frame_number):
    frames = read_frames(clip(), every=4, start=2)
    assert [(i, frame_number(pixels)) for i, pixels in frames] == [
        (2, 2),
        (6, 6),
        (10, 10),
    ]


@pytest.mark.parametrize("suffix", [".MP4", ".mkv", ".avi", ".webm"])
def test_frames_in_any_order_from_threads(suffix, clip, frame_number):
    path = clip(f"a{suffix}", frames=600)
    assert video_info(path) == VideoInfo(64, 32, 25, 600)
    finder = ImageFinder(LabelSet([], []))
    wanted = [599, 0, 249, 250, 251, 3, 498, 120, *range(300, 340)]
    with ThreadPoolExecutor(4) as pool:
        frames = pool.map(
            finder.load, [ImageEntry(1, str(path), frame=n) for n in wanted]
        )
    assert [frame_number(pixels) for pixels in frames] == wanted
    with pytest.raises(PosekitError, match="no frame 600"):
        finder.load(ImageEntry(1, str(path), frame=600))


def remux(source, target, rotation=0):
    with (
        av.open(source) as old,
        av.open(target, "w", options={"movflags": "faststart"}) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.set_display_rotation(rotation)
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    return target


def test_phone_video_is_turned_upright(clip, frame_number, tmp_path):
    # A phone held upright stores -90 degrees: players turn the frame clockwise.
    path = remux(clip(), tmp_path / "phone.mov", rotation=-90)
    assert video_info(path) == VideoInfo(32, 64, 25, 12)
    assert frame_number(np.rot90(dict(read_frames(path))[5])) == 5


def test_damaged_videos_are_named(clip, save, tmp_path):
    whole = remux(clip(frames=200), tmp_path / "whole.mp4").read_bytes()
    for content in (b"", b"not a video", whole[: 3 * len(whole) // 4]):
        with pytest.raises(PosekitError, match=r"bad\.mp4"):
            list(read_frames(save("bad.mp4", content)))


def test_writer_pads_odd_sides_and_keeps_colours(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", fps=29.97) as video:
        video.write(np.full((31, 33, 3), (200, 50, 10), np.uint8))
    ((_, pixels),) = read_frames(tmp_path / "a.mp4")
    assert pixels.shape == (32, 34, 3)
    np.testing.assert_allclose(pixels[5, 5], (200, 50, 10), atol=4)


def test_an_interrupted_writer_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), VideoWriter(tmp_path / "a.mp4") as video:
        video.write(np.zeros((32, 32, 3), np.uint8))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
