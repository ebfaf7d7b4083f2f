"""Named arrays in an .npz file. Nothing is pickled, and only NumPy is needed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bandit_worker.errors import BanditError
from bandit_worker.files.atomic import replacing
from bandit_worker.serving.stamps import Stamp

Arrays = Mapping[str, Any]


class ModelFormat(NamedTuple):
    key: str  # of the array that holds `number`
    number: int  # raise it when the arrays, or what they mean, change
    what: str
    command: str  # that writes such files

    def write(self, path: str | Path, arrays: Arrays, stamp: Stamp) -> None:
        arrays = {**arrays, "stamp.id": stamp.id, "stamp.fitted_us": stamp.fitted_us}
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **{self.key: self.number, **arrays})

    def read(self, path: str | Path) -> tuple[Arrays, Stamp]:
        """A file that holds no stamp goes by its name, and the time when it was written."""
        try:
            with (
                Path(path).open("rb") as file,
                np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
            ):
                arrays = {name: np.asarray(archive[name]) for name in archive}
                written_us = os.fstat(file.fileno()).st_mtime_ns // 1000
                fitted_us = int(arrays.get("stamp.fitted_us", written_us))
                stamp = Stamp(str(arrays.get("stamp.id", Path(path).name)), fitted_us)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise BanditError(f"cannot read {path}: {error.strerror}") from None
        # A damaged archive fails in whichever of zipfile's and NumPy's parsers meets the damage.
        except Exception:
            raise BanditError(f"{path} is damaged, or is not {self.what}") from None
        if self.key not in arrays:
            raise BanditError(f"{path} is not {self.what} that `{self.command}` saved")
        if (found := str(arrays[self.key])) not in map(str, range(1, self.number + 1)):
            raise BanditError(
                f"{path} is in format {found}, and this release reads up to {self.number}: "
                f"upgrade bandit-worker, or {self.command} again"
            )
        return arrays, stamp
