"""Where a study is kept: a file in the run, or a database that workers share. Its password is never shown."""

from __future__ import annotations

import logging
import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from graphdsl.core.diagnostics import DataError, Span, SpecError, error, require_extra
from graphdsl.core.process import log_level

HEARTBEAT = {"heartbeat_interval": 2, "grace_period": 30}  # seconds between beats, and until a worker counts as dead

_FAULTS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)
_SECRET_WORDS = ("pass", "pwd", "secret", "token")
_URL_HINT = "write it as postgresql://USER:PASSWORD@HOST/DATABASE, with %40 for an `@` in the user or the password"
_POSTGRES_OPTIONS = {"connect_timeout": "10"}
_SETUP_ATTEMPTS = 5
_SECONDS_BETWEEN_ATTEMPTS = 0.5


@contextmanager
def embedded(path: Path) -> Iterator[RDBStorage]:
    # Not by a URL, in which a folder's `?` or `{` would mean something.
    options = {"creator": lambda: sqlite3.connect(path), "poolclass": sqlalchemy.pool.StaticPool}
    try:
        with _connected("sqlite://", engine_kwargs=options) as storage:
            yield storage
    except _FAULTS as fault:
        message = f"cannot use the study in `{path}`: {_gist(fault)}"
        raise DataError(error("storage-failed", message, Span(str(path)))) from fault


class Database:
    """A database by its SQLAlchemy URL. As text, it is the address without the user, the password or any option."""

    def __init__(self, text: str) -> None:
        url = _parsed(text.strip())
        self._address = str(sqlalchemy.URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database))
        options = url.normalized_query.items()
        hidden = [value for key, values in options for value in values if any(map(key.lower().count, _SECRET_WORDS))]
        self._secrets = [form for it in (url.password, *hidden) if it for form in (it, quote(it, safe=""))]
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            require_extra("postgres", ["psycopg"], f"`{self}`")
            url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
        self._url = url
        try:
            url.get_dialect().import_dbapi()
        except sqlalchemy.exc.NoSuchModuleError:
            message = f"`{url.drivername}` is no kind of database"
            raise SpecError(error("bad-storage", message, hint=_URL_HINT)) from None
        except ImportError as fault:
            message = f"`{self}` needs the driver `{fault.name}`"
            raise SpecError(error("missing-extra", message, hint="install it with pip")) from None

    def __str__(self) -> str:
        return self._address

    @contextmanager
    def opened(self) -> Iterator[RDBStorage]:
        url = self._url.render_as_string(hide_password=False)
        try:
            with _connected(url, engine_kwargs={"pool_pre_ping": True}, **HEARTBEAT) as storage:
                yield storage
        except _FAULTS as fault:
            cause = _gist(fault)
            for secret in sorted(self._secrets, key=len, reverse=True):
                cause = cause.replace(secret, "***")
            hint = "once it can be reached, run the same command again; finished trials are kept"
            raise DataError(error("storage-failed", f"cannot use `{self}`: {cause}", hint=hint)) from None


def _parsed(text: str) -> sqlalchemy.URL:
    """No message quotes the text. Where an `@` is ambiguous, a part of the password would pass for the host."""
    before_host = text.rpartition("@")[0]
    try:
        if "@" in before_host or "=" in before_host.partition("?")[2]:
            raise ValueError
        return sqlalchemy.make_url(text)
    except (ValueError, sqlalchemy.exc.ArgumentError):
        raise SpecError(error("bad-storage", "the storage is not a database's URL", hint=_URL_HINT)) from None


@contextmanager
def _connected(url: str, **options: object) -> Iterator[RDBStorage]:
    # Optuna would announce every study that it makes, and it sets Alembic's level.
    with log_level("optuna", logging.ERROR), log_level("alembic", logging.WARNING):
        storage = _storage(url, options, _SETUP_ATTEMPTS)
        try:
            yield storage
        finally:
            storage.engine.dispose()


def _storage(url: str, options: dict[str, object], attempts: int) -> RDBStorage:
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return RDBStorage(url, **options)
    except (RuntimeError, TypeError) as fault:  # tables from another release of Optuna, or an unknown option
        raise optuna.exceptions.StorageInternalError(str(fault)) from None
    except sqlalchemy.exc.DBAPIError as fault:
        if fault.statement is None or attempts == 1:  # with no statement, it was the connection that failed
            raise
    time.sleep(_SECONDS_BETWEEN_ATTEMPTS)  # workers that start together race to make the tables
    return _storage(url, options, attempts - 1)


def _gist(fault: BaseException) -> str:
    """The driver's own first line, without the statement that SQLAlchemy adds."""
    cause = getattr(fault, "orig", None) or getattr(fault.__cause__, "orig", None) or fault
    return " ".join(str(cause).partition("\n")[0].split())
