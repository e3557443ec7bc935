"""Every test here talks only to the loopback server that it starts."""

import http.server
import io
import json
import socket
import threading
import zipfile

import pytest

from nwsil.data.captions import download
from nwsil.data.captions.download import UnreachableError, download_coco
from nwsil.data.captions.load import load_caption_data
from nwsil.data.io.files import cache_dir
from nwsil.errors import InputError
from tests.data.samples import official_files, refusal, write_json, write_lines


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"annotations/{name}", json.dumps(content))
    return buffer.getvalue()


ARCHIVE = zipped(official_files())


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.answer(self)

    def send(self, body, length=True, status=200):
        self.send_response(status)
        if length:
            self.send_header("Content-Length", len(body) if length is True else length)
        self.end_headers()
        self.wfile.write(body)

    def hang(self):
        self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.finished = 0, threading.Event()
        server.answer = lambda request: request.send(ARCHIVE)
        server.url = f"http://127.0.0.1:{server.server_port}/annotations.zip"
        # The default too, so that not even a broken override can reach the real host.
        monkeypatch.setattr(download, "COCO_URL", server.url + "?default")
        monkeypatch.setenv("NWSIL_COCO_URL", server.url)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("NWSIL_OFFLINE")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def failure(kind=UnreachableError):
    """The reason that the download fails, which must leave nothing behind."""
    with pytest.raises(kind) as caught:
        download_coco(cache_dir() / "coco")
    assert not list(cache_dir().glob("*"))
    return str(caught.value)


@pytest.mark.parametrize("length", [True, False])
def test_one_download_gives_what_the_official_files_give(server, tmp_path, capsys, length):
    server.answer = lambda request: request.send(ARCHIVE, length)
    expected = load_caption_data(str(write_json(tmp_path / "coco", official_files())))
    assert load_caption_data() == expected
    assert load_caption_data() == expected
    assert server.requests == 1
    assert [path.name for path in cache_dir().iterdir()] == ["coco"]
    assert "Downloading COCO" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((ARCHIVE[:500], len(ARCHIVE)), f"stopped after 500 of {len(ARCHIVE)} bytes"),
        ((ARCHIVE[:500], False), "not a zip file"),
        ((ARCHIVE.replace(b"First", b"Worst", 1),), "Bad CRC-32"),
        ((b"<html>Log in to use this network</html>",), "not a zip file"),
        ((zipped(official_files(year=2014)),), "it has no captions_train2017.json"),
        ((zipped(official_files() | {"instances_val2017.json": {}}),), '"categories" is missing'),
        ((b"", True, 404), "404"),
    ],
    ids=["truncated", "truncated silently", "crc", "portal", "members", "content", "gone"],
)
def test_a_bad_answer_leaves_nothing_and_can_be_retried(server, answer, expected):
    server.answer = lambda request: request.send(*answer)
    reason = failure(InputError)
    assert server.url in reason and expected in reason
    assert expected in refusal(load_caption_data)  # The demo set is no stand-in for it.
    server.answer = lambda request: request.send(ARCHIVE)
    assert not load_caption_data().is_demo


def test_a_refused_connection(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, but not listening
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/annotations.zip"
        monkeypatch.setenv("NWSIL_COCO_URL", url)
        assert f"the download of {url} failed" in failure()


def test_a_server_that_never_answers(server, monkeypatch):
    monkeypatch.setattr(download, "_CONNECT_SECONDS", 0.1)
    server.answer = Handler.hang
    assert "no answer within" in failure()


def test_a_server_that_stalls(server, monkeypatch):
    monkeypatch.setattr(download, "_STALL_SECONDS", 0.2)
    server.answer = lambda request: (request.send(ARCHIVE[:500], len(ARCHIVE)), request.hang())
    assert "timed out" in failure(InputError)


def test_offline_asks_nothing_of_the_server(server, monkeypatch):
    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    assert "NWSIL_OFFLINE=1" in failure()
    assert server.requests == 0
    monkeypatch.setenv("NWSIL_OFFLINE", "0")
    assert not load_caption_data().is_demo


def test_the_folder_appears_only_when_it_is_whole(monkeypatch):
    def interrupted(folder, splits):
        write(folder, {"train": splits["train"]})
        assert not (cache_dir() / "coco").exists()
        raise KeyboardInterrupt

    write = download.write_caption_lines
    monkeypatch.setattr(download, "write_caption_lines", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load_caption_data()
    assert not list(cache_dir().iterdir())


def test_a_run_that_finishes_second_uses_the_first_ones_copy(server):
    server.answer = lambda request: (write_lines(cache_dir() / "coco"), request.send(ARCHIVE))
    assert load_caption_data().splits["train"].ids == ["train"]


@pytest.mark.parametrize(("offline", "reason"), [("1", "NWSIL_OFFLINE"), ("", "503")])
def test_the_demo_set_stands_in_and_says_why(server, monkeypatch, caplog, offline, reason):
    monkeypatch.setenv("NWSIL_OFFLINE", offline)
    server.answer = lambda request: request.send(b"", status=503)
    data = load_caption_data()
    assert data.is_demo
    assert "demo set" in data.notice and reason in data.notice
    assert data.notice in caplog.text


def test_missing_named_data_is_never_replaced(server, tmp_path, monkeypatch):
    assert "data.dir" in refusal(load_caption_data, str(tmp_path / "absent"))
    monkeypatch.setenv("NWSIL_DATA", str(tmp_path))
    assert "NWSIL_DATA must name" in refusal(load_caption_data)
    assert server.requests == 0
