import gzip
import hashlib
import io
import tarfile
import zipfile

import pytest

from tests.tables.asking import config_of, fault_of, needs, read_rows, words

TABLE = b"a,b\n1,2\n"


def pack(path, members, link=None):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, "w:gz") as archive:
        if link:
            member = tarfile.TarInfo("link")
            member.type, member.linkname = tarfile.SYMTYPE, str(link)
            archive.addfile(member)
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("name", ["all.zip", "all.tar.gz"])
def test_an_archive_is_fetched_once_and_its_folder_found(server, tmp_path, capsys, name):
    pack(server.folder / name, {"repo-1/My Data/t.csv": TABLE, "repo-1/README": b""})
    config = config_of(tmp_path, table="t.csv", download=f"{server.url}/{name}")
    for _ in range(2):
        rows = read_rows(config, needs("b"))
        assert words(rows, "b") == ["2"]
    assert rows.files[0].base.name == "My Data" and rows.files[0].base.is_relative_to(tmp_path / "cache")
    assert server.asked == [f"/{name}"]
    assert capsys.readouterr() == ("", f"Downloading {server.url}/{name}\n")


def test_a_pattern_is_read_from_the_folder_where_it_matches_most(server, tmp_path):
    pack(server.folder / "a.zip", dict.fromkeys(["pets/logo.png", "pets/cat/1.png", "pets/dog/1.png"], b""))
    config = config_of(tmp_path, files="{label}/*.png", download=f"{server.url}/a.zip")
    assert words(read_rows(config, needs("label")), "label") == ["cat", "dog"]


def test_archives_are_merged_but_no_file_replaces_another(server, tmp_path):
    pack(server.folder / "a.zip", {"d/1.csv": TABLE, "d/README": b"one"})
    pack(server.folder / "b.zip", {"d/1.csv": TABLE, "d/2.csv": b"a,b\n3,4\n", "d/README": b"two"})
    pack(server.folder / "c.zip", {"d/1.csv": b"a,b\n5,6\n"})
    a, b, c = (f"{server.url}/{name}.zip" for name in "abc")
    assert words(read_rows(config_of(tmp_path, table="*.csv", download=[a, b]), needs("a")), "a") == ["1", "3"]
    fault = fault_of(read_rows, config_of(tmp_path, table="*.csv", download=[a, c]), needs("a"))
    assert fault.message == "this and an earlier download each bring a different `1.csv`"


def test_several_files_come_together_and_are_held_to_their_hashes(server, tmp_path):
    for name in ("train.csv", "test.csv"):
        (server.folder / name).write_bytes(TABLE)
    downloads = [
        f"{server.url}/train.csv",
        {"url": f"{server.url}/test.csv", "sha256": hashlib.sha256(TABLE).hexdigest()},
    ]
    assert (
        len(
            read_rows(
                config_of(tmp_path, table="train.csv", test={"table": "test.csv"}, download=downloads), needs("a")
            )
        )
        == 2
    )
    downloads[1]["sha256"] = "a" * 64
    fault = fault_of(read_rows, config_of(tmp_path, table="train.csv", download=downloads), needs("a"))
    assert "does not have the `sha256` given" in fault.message


def test_nothing_is_fetched_when_the_files_are_there_or_data_is_given(server, tmp_path):
    config = config_of(tmp_path, table="t.csv", download=f"{server.url}/t.csv")
    assert fault_of(read_rows, config, needs("a"), tmp_path).code == "missing-file"
    (tmp_path / "t.csv").write_bytes(TABLE)
    assert len(read_rows(config, needs("a"))) == 1
    assert server.asked == []


def test_a_failed_download_is_placed_and_not_remembered(server, tmp_path):
    config = config_of(tmp_path, table="t.csv", download=f"{server.url}/t.csv?token=secret")
    fault = fault_of(read_rows, config, needs("a"))
    assert (fault.code, fault.span) == ("download-failed", config.downloads[0].span)
    assert "answered 404" in fault.message and "secret" not in fault.message
    (server.folder / "t.csv").write_bytes(TABLE)
    assert len(read_rows(config, needs("a"))) == 1


@pytest.mark.parametrize("name", ["bad.zip", "bad.tgz"])
def test_an_archive_never_writes_outside_the_cache(server, tmp_path, name):
    for escape in ("../../../../escaped", str(tmp_path / "escaped")):
        pack(server.folder / name, {"t.csv": TABLE, escape: b""})
        fault = fault_of(read_rows, config_of(tmp_path, table="t.csv", download=f"{server.url}/{name}"), needs("a"))
        assert "would land outside the cache" in fault.message
    assert not (tmp_path / "escaped").exists()


def test_links_in_an_archive_are_not_followed(server, tmp_path):
    pack(server.folder / "links.tgz", {"t.csv": TABLE, "link/escaped": b""}, link=tmp_path)
    read_rows(config_of(tmp_path, table="t.csv", download=f"{server.url}/links.tgz"), needs("a"))
    assert not (tmp_path / "escaped").exists()


def fetched(server, folder, table, address):
    return words(read_rows(config_of(folder, table=table, download=f"{server.url}/{address}"), needs("b")), "b")


def test_a_passing_fault_is_retried_and_a_lasting_one_is_told(server, tmp_path):
    server.answers = [(503, {}, b"")] * 4
    assert "answered 503" in fault_of(fetched, server, tmp_path, "t.csv", "t.csv").message
    server.answers = [(502, {}, b""), (200, {"Content-Length": 99}, b"a,b\n9,9\n"), (429, {}, b""), (200, {}, TABLE)]
    assert fetched(server, tmp_path, "t.csv", "t.csv") == ["2"]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv"])
def test_content_encoding_is_undone_unless_the_file_is_a_packed_one(server, tmp_path, name):
    server.answers = [(200, {"Content-Encoding": "gzip"}, gzip.compress(TABLE))]
    assert fetched(server, tmp_path, name, name) == ["2"]


@pytest.mark.parametrize(
    ("address", "redirect", "disposition", "table"),
    [
        ("files/123", "/store/t.csv?key=1", None, "*.csv"),
        ("get.php?id=1", None, 'attachment; filename="my t.csv"', "*.csv"),
        ("get", "/blob", "attachment; filename*=UTF-8''%C3%A9.csv", "é.csv"),
        ("get", None, 'attachment; filename="../../t.csv"', "t.csv"),
        ("t.csv", "/store/abc.bin", None, "*.csv"),
        ("latest.csv", "/2024.csv", None, "2024.csv"),
        ("files/123", "/store/t.csv", None, "123"),
    ],
)
def test_the_name_comes_from_the_address_the_header_or_a_redirect(
    server, tmp_path, address, redirect, disposition, table
):
    server.answers = [(302, {"Location": redirect}, b"")] if redirect else []
    server.answers += [(200, {"Content-Disposition": disposition} if disposition else {}, TABLE)]
    assert fetched(server, tmp_path, table, address) == ["2"]


@pytest.mark.parametrize("page", [b"\xef\xbb\xbf\n<!DOCTYPE html><p>Sign in", b"<h1>Sign in</h1>", b""])
def test_a_login_page_is_not_kept(server, tmp_path, page):
    server.answers = [(302, {"Location": "/login.html"}, b""), (200, {}, page)]
    assert "the server sent" in fault_of(fetched, server, tmp_path, "t.csv", "t.csv").message
    server.answers = [(200, {"Content-Type": "text/html"}, b"<DATE>,b\n1,2\n")]  # scripts label anything as HTML
    assert fetched(server, tmp_path, "t.csv", "t.csv") == ["2"]


@pytest.mark.parametrize(
    ("name", "headers", "page"),
    [
        ("t.csv", {"Content-Type": "text/html; charset=utf-8"}, b"Please <a href=/in>sign in</a>"),
        ("t.csv", {"Content-Type": "application/json"}, b'{"error": "sign in"}'),
        ("t.csv.gz", {"Content-Type": "text/html", "Content-Encoding": "gzip"}, gzip.compress(b"<html>", mtime=0)),
    ],
    ids=["a fragment", "json", "packed"],
)
def test_a_login_request_is_known_by_its_type(server, tmp_path, name, headers, page):
    server.answers = [(200, headers, page)]
    assert "ask for a login" in fault_of(fetched, server, tmp_path, name, name).message


def test_a_file_that_is_still_being_prepared_is_asked_for_again(server, tmp_path):
    server.answers = [(202, {}, b"preparing"), (520, {}, b""), (200, {}, TABLE)]
    assert fetched(server, tmp_path, "t.csv", "t.csv") == ["2"]
