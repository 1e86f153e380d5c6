"""The pictures that the page may show, and which of them a label file means."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from posekit.io.paths import relative_name
from posekit.media.finder import ImageFinder
from posekit.media.inputs import list_inputs
from posekit.media.video import is_video
from posekit.poses import ImageEntry, LabelSet
from posekit.web.records import Key


@dataclass(frozen=True)
class PictureFile:
    """An image, or a video of `frames` frames. `first` is its first picture's index."""

    name: str
    first: int
    frames: int | None

    @property
    def last(self) -> int:
        return self.first + (self.frames or 1) - 1


class Pictures:
    """The given images and frames, in order. Their names count from `home`."""

    def __init__(
        self, inputs: Sequence[Path], home: Path, leave_out: Sequence[Path] = ()
    ) -> None:
        listed = list_inputs(inputs, leave_out=leave_out)
        self.home, self.skipped, self._total = home, listed.problems, 0
        self._by_name: dict[str, PictureFile] = {}
        for file in listed.files:
            name = relative_name(file.path, home)
            if name not in self._by_name:
                frames = None if file.frames is None else len(file.frames)
                self._by_name[name] = PictureFile(name, self._total, frames)
                self._total += 1 if frames is None else frames
        self.files = list(self._by_name.values())

    def __len__(self) -> int:
        return self._total

    def file(self, index: int) -> PictureFile:
        return self.files[bisect_right(self.files, index, key=lambda f: f.first) - 1]

    def key(self, index: int) -> Key:
        file = self.file(index)
        return file.name, None if file.frames is None else index - file.first

    def index(self, key: Key | None) -> int | None:
        """None for a picture that was not given."""
        if key is None or (file := self._by_name.get(key[0])) is None:
            return None
        if file.frames is None or key[1] is None:
            return file.first if file.frames is None and key[1] is None else None
        return file.first + key[1] if 0 <= key[1] < file.frames else None


class PictureLocator:
    """Tells which picture an entry of a label file means.

    A name that is not found from its own file is also tried among the inputs, as
    COCO files often hold bare names.
    """

    def __init__(
        self, home: Path, images_dir: Path | None, inputs: Sequence[Path]
    ) -> None:
        self._home, self.images_dir = home, images_dir
        folders = (path if path.is_dir() else path.parent for path in inputs)
        self._folders = [f for f in dict.fromkeys(folders) if f.is_dir()]

    def keys(self, labels: LabelSet) -> Callable[[ImageEntry], Key | None]:
        """A function that gives an entry's key, or None if its picture is missing."""
        finders = [
            (f, ImageFinder(labels, f)) for f in (self.images_dir, *self._folders)
        ]

        @cache
        def file_of(file_name: str) -> tuple[str, bool] | None:
            for folder, finder in finders:
                if path := finder.find(ImageEntry(0, file_name)):
                    self.images_dir = self.images_dir or folder
                    return relative_name(path, self._home), is_video(path)
            return None

        def key(entry: ImageEntry) -> Key | None:
            file = file_of(entry.file_name)
            # A saved still keeps the number of the frame that it was.
            return file and (file[0], entry.frame if file[1] else None)

        return key
