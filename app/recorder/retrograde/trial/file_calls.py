"""Python's functions on files, made to work on the shadow. Each takes the original as its first argument."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from .shadow import Place, Shadow, copy_file, error

Original = Callable[..., Any]
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


class _Entry:
    """What os.scandir gives for a folder that has changes."""

    def __init__(self, name: Any, path: Any, named: str) -> None:
        self.name, self.path, self._named = name, path, named

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._named, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._named)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._named) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._named) and (follow_symlinks or not self.is_symlink())


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._rest = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._rest)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._rest = iter(())


class FileCalls:
    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        # A folder that was renamed is still found under its old name by the system.
        self._opened: dict[int, Place] = {}
        self._entered = Place("")

    def install(self) -> None:
        methods: dict[str, Original] = {
            **dict.fromkeys(("stat", "access", "statvfs"), self._look),
            **dict.fromkeys(("lstat", "readlink"), self._look_at_link),
            **dict.fromkeys(("chmod", "chown", "lchown", "utime", "setxattr", "removexattr"), self._change_metadata),
            **dict.fromkeys(("listxattr", "getxattr"), self._look),
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), self._make),
            **dict.fromkeys(("remove", "unlink"), self._unlink),
            **dict.fromkeys(("rename", "replace"), self._rename),
            "open": self._open_descriptor,
            "chdir": self._chdir,
            "getcwd": self._getcwd,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "rmdir": self._rmdir,
            "truncate": self._truncate,
            "link": self._link,
            "symlink": self._symlink,
        }
        pairs = [(getattr(os, name), method) for name, method in methods.items() if hasattr(os, name)]
        _replace_everywhere([*pairs, (builtins.open, self._open), (io.open_code, self._open_code)])
        self._redirect_imports()

    def find(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> Place:
        if isinstance(path, int):
            path = self._folder_of(path)
        name = os.fsdecode(path)
        if not name:
            raise error(errno.ENOENT, name)
        if not name.startswith("/"):
            name = os.path.join(self._getcwd(posix.getcwd) if dir_fd is None else self._folder_of(dir_fd), name)
        return self._shadow.find(name, follow=follow)

    def for_native_code(self, path: Any, *, writes: bool, keeps_contents: bool = True) -> Any:
        """The name to give to a library that opens the file itself."""
        place = self.find(path)
        if writes:
            return self._shadow.for_writing(place, keeps_contents=keeps_contents)
        return path if self._is_as_given(place, path) else place.actual()

    def _is_as_given(self, place: Place, path: Any) -> bool:
        """Whether the system, given the same name, comes to the same file."""
        name = os.fsdecode(path)
        return place.is_untouched() and os.path.normpath(os.path.join(posix.getcwd(), name)) == place.path

    def _folder_of(self, descriptor: int) -> str:
        actual = posix.readlink(f"/proc/self/fd/{descriptor}")
        opened = self._opened.get(descriptor)
        return opened.path if opened and opened.actual() == actual else self._shadow.as_named(actual)

    def _chdir(self, original: Original, path: Any) -> None:
        folder = self.find(path)
        original(folder.actual())
        self._entered = Place(folder.path, real=posix.getcwd())

    def _getcwd(self, original: Original) -> str:
        actual = original()
        return self._entered.path if actual == self._entered.real else self._shadow.as_named(actual)

    def _look(self, original: Original, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> Any:
        if isinstance(path, int):
            return original(path, *args, **options)
        try:
            actual = self.find(path, dir_fd, follow=options.get("follow_symlinks", True)).actual()
        except OSError:
            if original is posix.access:
                return False
            raise
        return original(actual, *args, **options)

    def _look_at_link(self, original: Original, path: Any, *, dir_fd: int | None = None) -> Any:
        actual = self.find(path, dir_fd, follow=False).actual()
        return original(os.fsencode(actual) if isinstance(path, bytes) else actual)

    def _change_metadata(
        self, original: Original, path: Any, *args: Any, dir_fd: int | None = None, **options: Any
    ) -> None:
        """That of a real file is left as it is: to copy the file for it could take long."""
        place = self.find(path, dir_fd, follow=options.get("follow_symlinks", original is not posix.lchown))
        if place.is_writable or not place.real:
            original(path if isinstance(path, int) else place.actual(), *args, **options)
        elif not place.mode() and not isinstance(path, int):
            raise error(errno.ENOENT, place.path)

    def _open(self, original: Original, file: Any, *args: Any, **options: Any) -> Any:
        """An opener leaves the file its name."""
        has_opener = len(args) > 6 or options.get("opener") is not None
        if not has_opener and not isinstance(file, int):
            options["opener"] = lambda path, flags: self._open_descriptor(posix.open, path, flags, 0o666)
        return original(file, *args, **options)

    def _open_code(self, original: Original, path: str) -> Any:
        return original(self.find(path).actual())

    def _open_descriptor(
        self, original: Original, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        place = self.find(path, dir_fd, follow=not flags & os.O_NOFOLLOW)
        is_unnamed = hasattr(os, "O_TMPFILE") and flags & os.O_TMPFILE == os.O_TMPFILE
        if is_unnamed and not place.is_writable:
            raise error(errno.EOPNOTSUPP, place.path)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            actual = self._shadow.for_new(place)
        elif flags & _WRITES and (flags & os.O_CREAT or place.mode()):
            actual = self._shadow.for_writing(place, keeps_contents=not flags & os.O_TRUNC)
        else:
            actual = place.actual()
        try:
            descriptor: int = original(actual, flags, mode)
        except OSError as failure:
            failure.filename = os.fspath(path)
            raise
        self._opened[descriptor] = Place(place.path, real=actual)
        return descriptor

    def _listdir(self, original: Original, path: Any = None) -> list[Any]:
        folder = self.find("." if path is None else path)
        names = [os.path.basename(each.path) for each in self._shadow.entries(folder)] if folder.own else None
        if names is None:
            names = original(folder.actual())
        return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names

    def _scandir(self, original: Original, path: Any = None) -> Any:
        path = "." if path is None else path
        folder = self.find(path)
        if folder.own is None and (isinstance(path, int) or self._is_as_given(folder, path)):
            return original(path)
        start = "" if isinstance(path, int) else os.fspath(path)
        names = self._listdir(posix.listdir, path)
        return _Entries(
            [_Entry(name, os.path.join(start, name), os.path.join(folder.path, os.fsdecode(name))) for name in names]
        )

    def _make(self, original: Original, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
        original(self._shadow.for_new(self.find(path, dir_fd, follow=False)), *args, **options)

    def _symlink(self, original: Original, src: Any, dst: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        original(src, self._shadow.for_new(self.find(dst, dir_fd, follow=False)))

    def _link(self, original: Original, src: Any, dst: Any, **options: Any) -> None:
        source, target = self.find(src, options.get("src_dir_fd")), self.find(dst, options.get("dst_dir_fd"))
        if source.is_writable and target.is_writable:
            original(src, dst, **options)
        else:
            copy_file(source.actual(), self._shadow.for_new(target))  # A write to a link would reach the real file.

    def _truncate(self, original: Original, path: Any, length: int) -> None:
        if not isinstance(path, int):
            os.stat(path)  # It must be there.
            path = self.for_native_code(path, writes=True)
        original(path, length)

    def _unlink(self, original: Original, path: Any, *, dir_fd: int | None = None) -> None:
        place = self.find(path, dir_fd, follow=False)
        if place.is_writable:
            original(place.actual())
        elif not place.mode() or stat.S_ISDIR(place.mode()):
            raise error(errno.EISDIR if place.mode() else errno.ENOENT, os.fsdecode(path))
        else:
            self._shadow.remove(place)

    def _rmdir(self, original: Original, path: Any, *, dir_fd: int | None = None) -> None:
        place = self.find(path, dir_fd, follow=False)
        if place.is_writable:
            original(place.actual())
            return
        self._require_empty_folder(place)
        self._shadow.remove(place)

    def _require_empty_folder(self, place: Place) -> None:
        if not stat.S_ISDIR(place.mode()):
            raise error(errno.ENOTDIR if place.mode() else errno.ENOENT, place.path)
        if self._shadow.entries(place):
            raise error(errno.ENOTEMPTY, place.path)

    def _rename(
        self, original: Original, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        source, target = self.find(src, src_dir_fd, follow=False), self.find(dst, dst_dir_fd, follow=False)
        if source.is_writable and target.is_writable:
            original(source.actual(), target.actual())
            return
        if not source.mode():
            raise error(errno.ENOENT, os.fsdecode(src))
        if source.path == target.path:
            return
        is_folder = stat.S_ISDIR(source.mode())
        if is_folder and target.is_writable:
            raise error(errno.EXDEV, source.path)  # shutil.move then copies it.
        if is_folder and target.mode():
            self._require_empty_folder(target)
        elif stat.S_ISDIR(target.mode()):
            raise error(errno.EISDIR, target.path)
        self._shadow.move(source, target)

    def _redirect_imports(self) -> None:
        """The import system goes straight to the real files, and would take the bytecode that is cached for them."""
        loader: Any = SourceFileLoader
        original = loader.get_code

        def get_code(loading: Any, name: str) -> CodeType | None:
            path = loading.get_filename(name)
            place = self.find(path)
            if place.own is None:
                return original(loading, name)  # type: ignore[no-any-return]
            loading.path_stats(path)  # The recorder takes the text at this call.
            with open(path, "rb") as file:
                return loading.source_to_code(file.read(), path)  # type: ignore[no-any-return]

        loader.get_code = get_code


def _replace_everywhere(pairs: list[tuple[Original, Original]]) -> None:
    """Also where a module has already taken a function under a name of its own."""
    replacements: dict[int, Original] = {}
    for original, method in pairs:
        # As a built-in function does, this stays unbound when a class keeps it.
        replacement = functools.update_wrapper(functools.partial(method, original), original)
        replacements[id(original)] = replacement
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in able:
                able.add(replacement)
    holders: list[Any] = [module for name, module in sys.modules.items() if name not in ("posix", "_io")]
    holders.append(getattr(sys.modules.get("pathlib"), "_NormalAccessor", None))  # Until Python 3.10.
    for holder in holders:
        if type(holder) in (type(sys), type):
            for name, value in list(vars(holder).items()):
                if id(value) in replacements:
                    setattr(holder, name, replacements[id(value)])
