"""`download`: fetching a spec's files into the cache once, and unpacking archives there."""

from __future__ import annotations

import filecmp
import hashlib
import logging
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote, urlsplit

from graphdsl.core.config import Download
from graphdsl.core.diagnostics import DataError, error
from graphdsl.tables.cache import cache_folder
from graphdsl.tables.progress import announce, progress

_TIMEOUT_SECONDS = 30
_ZIPPED_FORMATS = (".npz", ".xlsx", ".xlsm")
_NOTE = re.compile(r"\.|readme|licen[cs]e", re.IGNORECASE)
_ARCHIVE_FAULTS = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError


def downloaded(downloads: Sequence[Download]) -> Path:
    """One folder with all of these files, and with the contents of those that are archives."""
    key = hashlib.sha256(repr([(download.url, download.sha256) for download in downloads]).encode()).hexdigest()[:20]
    folder = cache_folder("downloads", key)
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder gets its name only once it is whole, so an interrupted download is never taken for a finished one.
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
        gathered = Path(scratch, "files")
        gathered.mkdir()
        for download in downloads:
            own = Path(tempfile.mkdtemp(dir=scratch))
            _place(_fetch(download, Path(scratch, "fetched")), own, download)
            _merge(own, gathered, download)
        try:
            gathered.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process finished first
                raise
    return folder


def _fetch(download: Download, folder: Path) -> Path:
    import pooch
    import requests

    shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", download.url)  # without a password or a token

    def failure(reason: str) -> DataError:
        hint = "if you have the files, pass their folder with --data"
        return DataError(error("download-failed", f"cannot download {shown}: {reason}", download.span, hint))

    def save(url: str, path: str, _: object) -> None:
        with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response, Path(path).open("wb") as file:
            if not response.ok:
                raise failure(f"the server answered {response.status_code} {response.reason}")
            size = response.headers.get("content-length", "")
            with progress(Path(shown).name, int(size) if size.isdigit() else None) as advance:
                for block in response.iter_content(2**16):
                    advance(file.write(block))

    announce(f"Downloading {shown}")
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        name = PureWindowsPath(unquote(urlsplit(download.url).path)).name.strip(". ") or "download"
        return Path(pooch.retrieve(download.url, download.sha256, name, folder, downloader=save))
    except requests.RequestException as fault:
        raise failure(f"the connection failed ({type(fault).__name__})") from None
    except ValueError as fault:
        wrong_hash = "hash" in str(fault)
        raise failure("its content does not have the `sha256` given" if wrong_hash else "it is no address") from None


def _place(file: Path, folder: Path, download: Download) -> None:
    try:
        if _is_tar(file):
            with tarfile.open(file) as tar:
                members = [member for member in tar if member.isfile() or member.isdir()]  # no links or devices
                _require_safe({member.name: member.size for member in members}, folder)
                tar.extractall(folder, members, filter="data")
        elif zipfile.is_zipfile(file) and file.suffix.lower() not in _ZIPPED_FORMATS:
            with zipfile.ZipFile(file) as archive:
                _require_safe({member.filename: member.file_size for member in archive.infolist()}, folder)
                archive.extractall(folder)
        elif re.search(r"\.(zip|tgz|tar(\.\w+)?)$", file.name, re.IGNORECASE):
            raise ValueError("it is not an archive")
        else:
            shutil.copyfile(file, folder / file.name)
    except _ARCHIVE_FAULTS as why:
        raise DataError(error("bad-archive", f"cannot unpack {file.name}: {why}", download.span)) from None
    file.unlink()


def _merge(folder: Path, into: Path, download: Download) -> None:
    """Moves everything over, but never one file over a different one, notes such as a README aside."""
    for path in sorted(folder.iterdir()):
        taken = into / path.name
        if not taken.exists():
            path.rename(taken)
        elif path.is_dir() and taken.is_dir():
            _merge(path, taken, download)
        elif not _NOTE.match(path.name) and not filecmp.cmp(path, taken, shallow=False):
            message = f"this and an earlier download each bring a different `{path.name}`"
            hint = "fetch them into folders of their own, and pass --data"
            raise DataError(error("download-failed", message, download.span, hint))


def _is_tar(file: Path) -> bool:
    """Any file that starts with zeros passes for an empty tar archive."""
    with suppress(tarfile.TarError), tarfile.open(file) as tar:
        return tar.next() is not None
    return False


def _require_safe(sizes: dict[str, int], folder: Path) -> None:
    for name in sizes:
        if ".." in PureWindowsPath(name).parts or PurePosixPath(name).is_absolute():
            raise ValueError(f"`{name}` would land outside the cache")
    if sum(sizes.values()) > shutil.disk_usage(folder).free:
        raise ValueError(f"it holds {sum(sizes.values()):,} bytes, which is more than the disk has free")
