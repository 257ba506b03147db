"""The files as a trial sees them: its own changes, laid over the real ones, which it never touches.

The changes are a tree of their own, so all processes of a trial share them. In it,

- a file is the trial's version of that file;
- a link to _GONE is a file that the trial has deleted;
- a link that starts with _MOVED is a real file or folder that the trial has renamed;
- a folder holds the changes to the real folder that its link _BENEATH names, if it has one.

This module calls `posix` itself, since the names in `os` lead back here.
"""

from __future__ import annotations

import _io
import contextlib
import errno
import itertools
import posix
import stat
from collections.abc import Iterable
from os.path import basename, dirname, join
from typing import NamedTuple

from .settings import is_within

_GONE = "/./gone"
_MOVED = "/././"
_BENEATH = ".retrograde-beneath"
_MOST_LINKS = 40
_serials = itertools.count()


class Place(NamedTuple):
    """`path` is the program's name for it, without links. `own` is among the changes, and `real` is not."""

    path: str
    own: str | None = None
    real: str | None = None
    is_writable: bool = False

    def actual(self) -> str:
        """Where to read it. The real one stands for a folder that has both."""
        found = self.real or self.own
        if found is None:
            raise error(errno.ENOENT, self.path)
        return found

    def mode(self) -> int:
        """0 if there is nothing."""
        try:
            return posix.lstat(self.actual()).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def is_untouched(self) -> bool:
        return self.real == self.path


def error(number: int, path: str) -> OSError:
    return OSError(number, posix.strerror(number), path)


def _link_at(path: str) -> str | None:
    try:
        return posix.readlink(path)
    except OSError:
        return None


def _exists(path: str) -> bool:
    return posix.access(path, posix.F_OK, follow_symlinks=False)


def _erase(path: str) -> None:
    """Only ever called on the changes."""
    if not _exists(path):
        return
    if not stat.S_ISDIR(posix.lstat(path).st_mode):
        posix.unlink(path)
        return
    for name in posix.listdir(path):
        _erase(join(path, name))
    posix.rmdir(path)


def copy_file(source: str, target: str, *, with_contents: bool = True) -> None:
    with _io.open(target, "wb") as copy:
        if with_contents:
            with _io.open(source, "rb") as original:
                while piece := original.read(1 << 20):
                    copy.write(piece)
    posix.chmod(target, stat.S_IMODE(posix.stat(source).st_mode))


class Shadow:
    def __init__(self, root: str, writable: Iterable[str]) -> None:
        self._root = root
        self._writable = tuple(writable)
        self._make_folder(root, beneath="/")

    def as_named(self, actual: str) -> str:
        """The program's name for a folder that it is in."""
        return actual[len(self._root) :] or "/" if is_within(actual, self._root) else actual

    def find(self, path: str, *, follow: bool = True) -> Place:
        """`path` is absolute. With `follow`, a link at its end is followed."""
        names = path.split("/")[::-1]
        above = [Place("/", self._root, "/")]
        links = 0
        while names:
            name = names.pop()
            if name == ".." and len(above) > 1:
                above.pop()
            if name in ("", ".", ".."):
                continue
            place = self._child(above[-1], name)
            if place.path in self._writable and ".." not in names:
                whole = "/".join([place.path, *names[::-1]])
                return Place(whole, real=whole, is_writable=True)
            target = _link_at(place.real or place.own or "") if follow or names else None
            if target is None:
                above.append(place)
                continue
            links += 1
            if links > _MOST_LINKS:
                raise error(errno.ELOOP, path)
            names += target.split("/")[::-1]
            if target.startswith("/"):
                del above[1:]
        return above[-1]

    @staticmethod
    def _child(folder: Place, name: str) -> Place:
        path = join(folder.path, name)
        own = folder.own and join(folder.own, name)
        if not own or not _exists(own):
            return Place(path, real=folder.real and join(folder.real, name))
        link = _link_at(own)
        if link == _GONE:
            return Place(path)
        if link is not None and link.startswith(_MOVED):
            return Place(path, real=link[len(_MOVED) :])
        return Place(path, own, _link_at(join(own, _BENEATH)) if link is None else None)

    def entries(self, folder: Place) -> list[Place]:
        names = posix.listdir(folder.actual())
        if folder.own and folder.real:
            names += posix.listdir(folder.own)
        places = (self._child(folder, name) for name in dict.fromkeys(names) if name != _BENEATH)
        return [place for place in places if place.own or place.real]

    def for_writing(self, place: Place, *, keeps_contents: bool) -> str:
        """The file to write in its place."""
        mode = place.mode()
        if place.is_writable or (mode and (place.own or not stat.S_ISREG(mode))):
            return place.actual()
        if not mode:
            own = self.for_new(place)
            # Or a real file that was deleted would be back, if nothing came to be written.
            posix.close(posix.open(own, posix.O_WRONLY | posix.O_CREAT, 0o666))
            return own
        if not posix.access(place.actual(), posix.W_OK):
            raise error(errno.EACCES, place.path)
        own, copy = self._slot(place), self._temporary()
        copy_file(place.actual(), copy, with_contents=keeps_contents)
        posix.replace(copy, own)
        return own

    def for_new(self, place: Place) -> str:
        """Where to make something that is not there yet."""
        if place.is_writable:
            return place.actual()
        if place.mode():
            raise error(errno.EEXIST, place.path)
        own = self._slot(place)
        if _link_at(own) == _GONE:
            with contextlib.suppress(FileNotFoundError):
                posix.unlink(own)
        return own

    def substitute(self, path: str, contents: str) -> None:
        """From now on `path` reads as the file `contents` does."""
        copy_file(contents, self._slot(self.find(path)))

    def remove(self, place: Place) -> None:
        own = self._slot(place)
        _erase(own)
        posix.symlink(_GONE, own)

    def move(self, source: Place, target: Place) -> None:
        """At least one of the two is not writable. A real file is not copied, unless it goes to where it may be."""
        destination = target.actual() if target.is_writable else self._slot(target)
        if target.is_writable and source.real:
            copy_file(source.real, destination)
        elif source.is_writable or source.own:
            if not target.is_writable:
                _erase(destination)
            posix.replace(source.own or source.actual(), destination)
        else:
            _erase(destination)
            posix.symlink(_MOVED + source.actual(), destination)
        if not source.is_writable:
            self.remove(source)

    def _slot(self, place: Place) -> str:
        """Its path among the changes, whose folder is made if need be."""
        folder = self.find(dirname(place.path))
        if not stat.S_ISDIR(folder.mode()):
            raise error(errno.ENOTDIR if folder.mode() else errno.ENOENT, place.path)
        own = folder.own
        if own is None:
            own = self._slot(folder)
            if _link_at(own) is not None:
                posix.unlink(own)
            self._make_folder(own, beneath=folder.actual())
        return join(own, basename(place.path))

    def _make_folder(self, own: str, beneath: str) -> None:
        """In one step, since another process may be doing the same."""
        if _exists(own):
            return
        made = self._temporary()
        posix.mkdir(made)
        posix.symlink(beneath, join(made, _BENEATH))
        try:
            posix.rename(made, own)
        except OSError:
            _erase(made)
            if not _exists(own):
                raise

    def _temporary(self) -> str:
        return f"{self._root}.{posix.getpid()}.{next(_serials)}"
