"""The files beside a model that hold its external data, and the only ones that it may read."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from onnx_jax.files.wire import Extent


@dataclass
class DataFiles:
    folder: Path
    closing: ExitStack
    fetch: Callable[[str], object] = lambda location: None
    """Downloads a file into the folder."""
    opened: dict[Path, Extent] = field(default_factory=dict)

    def open(self, location: str) -> Extent:
        """All of the file that a tensor names."""
        parts = PureWindowsPath(location)  # It knows both kinds of slash, and drives.
        if parts.anchor or ".." in parts.parts:
            raise ValueError(f"its data file {location!r} is outside the model's folder")
        self.fetch(location)
        path = (self.folder / location).resolve()
        if path not in self.opened:
            if not any(map(path.is_relative_to, _readable_folders(self.folder.resolve()))):
                raise ValueError(f"its data file {location!r} links outside the model's folder")
            if not path.is_file():  # Opening a pipe would wait forever.
                raise ValueError(f"its data file {location!r} is missing from {str(self.folder)!r}")
            file = self.closing.enter_context(path.open("rb"))
            self.opened[path] = Extent(file, 0, path.stat().st_size)
        return self.opened[path]


def _readable_folders(folder: Path) -> list[Path]:
    """The model's own and, in a Hugging Face cache, those that the cache's links lead to."""
    for parent in folder.parents:
        repository = parent.parent
        if parent.name == "snapshots" and "--" in repository.name:
            return [folder, repository / "blobs", repository.parent / "blobs"]
    return [folder]
