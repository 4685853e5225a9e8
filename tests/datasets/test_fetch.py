"""Whole downloads. Every address is first rewritten to the loopback server."""

import hashlib
import io
import os
import re
import socket
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.fetch import download_task, is_official
from layerprobe.datasets.fetch.archives import read_lines
from layerprobe.datasets.fetch.preprocess import PREPROCESSORS
from layerprobe.datasets.fetch.sources import file_sources

WIKI = "/ixa2.si.ehu.es/stswiki/images"
STS = {
    "STS12": ("4/40/STS2012-en-test.zip", "test-gold"),
    "STS13": ("2/2f/STS2013-en-test.zip", "test-gs"),
    "STS14": ("8/8c/STS2014-en-test.zip", "sts-en-test-gs-2014"),
    "STS15": ("d/da/STS2015-en-test.zip", "test_evaluation_task2a"),
    "STS16": ("9/98/STS2016-en-test.zip", "sts2016-english-with-gs-v1.0"),
    "STSBenchmark": ("4/48/Stsbenchmark.tar.gz", "stsbenchmark"),
}
MIRROR = "/huggingface.co/datasets/princeton-nlp/datasets-for-simcse/resolve/main/senteval.tar"
RAW = {"in/a.txt": b"It's A.\tb\n" * 99, "in/b.txt": b"Yes!\tNo?\n"}
DONE = {"out/a.txt": b"it 's a .\tb\n" * 99, "out/b.txt": b"yes !\tno ?\n"}


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def tarred(members, mode="w"):
    """A string stands for a link to that path."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, str):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def contents(folder, pattern="**/*"):
    paths = [path for path in folder.glob(pattern) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    monkeypatch.setattr("layerprobe.core.downloads.RETRY_SECONDS", (0, 0))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def asked(server):
    """The paths that the server has been asked for."""
    paths = []

    class Files(dict):
        def get(self, path):
            paths.append(path)
            return super().get(path)

    server.files = Files(server.files)
    return paths


@pytest.fixture
def served(server):
    """A real task, with `https://HOST/PATH` moved to the server's `/HOST/PATH`.

    `made` replaces the official files, by role, and the published checksums with them.
    """

    def moved(url):
        if isinstance(url, str):
            return f"{server.url}/{url.split('://')[1]}"
        return {role: moved(each) for role, each in url.items()}

    def task(name, made=None):
        real = catalogue()[name]
        sources = [{**source, "url": moved(source["url"])} for source in real.sources]
        if made is None:
            return replace(real, sources=sources)
        checksums = {role: sha256(data) for role, data in made.items()}
        return replace(real, sources=[{**s, "checksum": ""} for s in sources], checksums=checksums)

    return task


@pytest.fixture
def toy(server):
    """Two files, from a raw archive, then a preprocessed one, then one address each."""
    return replace(
        catalogue()["STS12"],
        name="Toy",
        files={"a": "out/a.txt", "b": "out/b.txt"},
        checksums={"a": sha256(DONE["out/a.txt"]), "b": sha256(DONE["out/b.txt"])},
        sources=[
            {"url": f"{server.url}/raw", "member": "in/{name}", "preprocess": "sts"},
            {"url": f"{server.url}/mirror", "member": "out/{name}"},
            {"url": server.url + "/{name}"},
        ],
    )


@pytest.mark.parametrize("task", catalogue().values(), ids=lambda task: task.name)
def test_every_file_has_a_checksum_and_an_origin(task):
    assert task.checksums.keys() == task.files.keys()
    assert bool(task.sources) == bool(task.files)
    for checksum in task.checksums.values():
        assert re.fullmatch(r"sha256:[0-9a-f]{64}|(sha1|git):[0-9a-f]{40}", checksum)
    for source in task.sources:
        found = file_sources(task, source).values()
        assert len({(each.url, each.member, each.preprocess) for each in found}) == len(task.files)
        assert all(each.url.startswith("http") for each in found)
        assert {each.preprocess for each in found} <= {"", *PREPROCESSORS}


@pytest.mark.parametrize(
    "checksum",
    [
        "git:ce013625030ba8dba906f756967f9e9ca394464a",
        "sha1:f572d396fae9206628714fb2ce00f72e94f2258f",
        "sha256:5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",
    ],
)
def test_official_means_present_and_unchanged(checksum, tmp_path):
    task = replace(catalogue()["Depth"], files={"all": "f"}, checksums={"all": checksum})
    assert not is_official(task, tmp_path)
    (tmp_path / "f").write_bytes(b"hello\n")
    assert is_official(task, tmp_path)
    assert not is_official(replace(task, checksums={}), tmp_path)
    (tmp_path / "f").write_bytes(b"hello\r\n")
    assert not is_official(task, tmp_path)


def test_subsets_of_the_real_data_are_not_official(shared):
    for task in catalogue().values():
        whole = task.format not in ("probing", "snli", "coco")
        assert is_official(task, shared / "data/senteval") == whole, task.name


@pytest.mark.parametrize("name", STS)
def test_raw_sts_becomes_the_official_files(name, shared, server, served, root):
    address, folder = STS[name]
    members = contents(shared / "data/raw/STS", f"{folder}/*")
    archive = zipped(members) if address.endswith(".zip") else tarred(members, "w:gz")
    server.files[f"{WIKI}/{address}"] = archive
    download_task(task := served(name), root)
    official = shared / "data/senteval"
    assert contents(root) == {path: (official / path).read_bytes() for path in task.files.values()}


def test_raw_sick_becomes_the_official_files_of_three_tasks(shared, server, served, root, asked):
    for name, data in contents(shared / "data/raw/SICK", "SICK_*").items():
        address = f"/alt.qcri.org/semeval2014/task1/data/uploads/{name.lower()[:-4]}.zip"
        server.files[address] = zipped({name: data, "readme.txt": b""})
    for name in ("SICKEntailment", "SICKRelatedness", "SICKRelatedness-cosine"):
        download_task(served(name), root)
        assert is_official(catalogue()[name], root)
    assert len(asked) == 3


def test_trec_is_checked_before_and_after_preprocessing(shared, server, served, root):
    folder = "/cogcomp.seas.upenn.edu/Data/QA/QC"
    train = (shared / "data/senteval/downstream/TREC/train_5500.label").read_bytes()
    server.files[f"{folder}/train_5500.label"] = train  # not the raw file
    server.files[f"{folder}/TREC_10.label"] = (shared / "data/raw/TREC/TREC_10.label").read_bytes()
    with pytest.raises(LayerprobeError, match=r"label: the reply has the checksum.*sha256:9e4c8b"):
        download_task(served("TREC"), root)
    (root / "downstream/TREC/train_5500.label").write_bytes(train)
    download_task(served("TREC"), root)
    assert is_official(catalogue()["TREC"], root) and len(contents(root)) == 2


def test_one_download_of_the_mirror_serves_every_task(shared, server, served, root, asked):
    server.files[MIRROR] = tarred(contents(shared / "data/senteval/downstream"))
    for task in catalogue().values():
        if task.format in ("classes", "table", "sts"):
            download_task(served(task.name), root)
            assert is_official(task, root)
    assert asked.count(MIRROR) == 1


def test_four_tasks_share_wang_and_mannings_archive(server, served, root, asked):
    members = {}
    folders = {"MR": "rt10662", "CR": "customerr", "SUBJ": "subj", "MPQA": "mpqa"}
    for name, folder in folders.items():
        for path in catalogue()[name].files.values():
            members[f"data/{folder}/{path.split('/')[-1]}"] = b"it's a clich\xe9.\n\n"
    address = "/dl.fbaipublicfiles.com/senteval/senteval_data/datasmall_NB_ACL12.zip"
    server.files[address] = zipped(members)
    for name in folders:
        made = dict.fromkeys(catalogue()[name].files, b"it 's a clichM-i . \n\n")
        download_task(served(name, made), root)
    assert len(contents(root)) == 8 and asked == [address]


def test_snli_becomes_three_files_for_each_split(server, served, root):
    members, made = {}, {}
    for split in ("train", "dev", "test"):
        rows = [("gold_label", "s1", "s2"), ("-", "x", "y"), ("neutral", f"A {split}.", "Don't")]
        text = "".join(f"{label}\t(\t(\t(\t(\t{a}\t{b}\t7\t\n" for label, a, b in rows)
        members[f"snli_1.0/snli_1.0_{split}.txt"] = text.encode()
        made[f"{split}.s1"] = f"A {split} . \n".encode()
        made |= {f"{split}.s2": b"Do n't \n", f"{split}.labels": b"neutral\n"}
    server.files["/nlp.stanford.edu/projects/snli/snli_1.0.zip"] = zipped(members)
    download_task(task := served("SNLI", made), root)
    assert contents(root) == {task.files[role]: data for role, data in made.items()}


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("SST2", ["data/sentiment-train", "data/sentiment-dev", "data/sentiment-test"]),
        ("SST5", ["data/stsa.fine.train", "data/stsa.fine.dev", "data/stsa.fine.test"]),
        ("MRPC", ["/msr_paraphrase_train.txt", "/msr_paraphrase_test.txt"]),
        ("ImageCaptionRetrieval", ["feat/train.pkl", "feat/valid.pkl", "feat/test.pkl"]),
        ("Depth", ["probing/tree_depth.txt"]),
    ],
)
def test_plain_files_are_saved_as_served(name, ends, server, served, root):
    made = {role: b"\xff'" + role.encode() for role in catalogue()[name].files}
    task = served(name, made)
    for (role, origin), end in zip(file_sources(task, task.sources[0]).items(), ends, strict=True):
        assert origin.url.endswith(end)
        server.files[origin.url.removeprefix(server.url)] = made[role]
    download_task(task, root)
    assert contents(root) == {task.files[role]: data for role, data in made.items()}
    (root / "plain").touch()
    assert len({(root / path).stat().st_mode for path in contents(root)}) == 1


FAILURES = {
    "dead": (None, "404"),
    "broken": ((500, {}), "500"),
    "empty": (b"", "the reply is empty"),
    "cut": ((200, {"Content-Length": 1000}), "the reply was cut short"),
    "web page": (b"<html>Moved</html>", "not a whole zip or tar"),
    "cut zip": (zipped(RAW)[:-30], "not a whole zip or tar"),
    "cut tar": (tarred(RAW)[:700], "damaged"),
    "cut gzip": (tarred(RAW, "w:gz")[:60], "damaged|not a whole"),
    "altered zip": (zipped(RAW, zipfile.ZIP_STORED).replace(b"It's", b"Is's", 1), "damaged.*CRC"),
    "no member": (zipped({"other": b"x"}), "has no file in/a.txt"),
    "link": (tarred({"x": RAW["in/a.txt"], "in/a.txt": "../x"}), "has no file in/a.txt"),
    "other data": (zipped({"in/a.txt": b"\xff\n"}), "a.txt, once preprocessed, has the checksum"),
}


@pytest.mark.parametrize(("reply", "reason"), FAILURES.values(), ids=FAILURES)
def test_a_bad_source_leaves_nothing_and_yields_to_the_next(
    reply, reason, toy, server, root, tmp_path
):
    server.files |= {"/raw": reply, "/a.txt": b"wrong"}
    with pytest.raises(LayerprobeError) as caught:
        download_task(toy, root)
    title, raw, mirror, plain, *manual = str(caught.value).split("\n")
    assert title == "Could not download Toy:"
    assert raw.startswith(f"  {server.url}/raw: ") and re.search(reason, raw)
    assert mirror.startswith(f"  {server.url}/mirror: 404")
    assert f"{sha256(b'wrong')}, not {toy.checksums['a']}" in plain
    assert f"  {root / 'out/b.txt'}" in manual and "--data DIR" in manual[-1]
    assert not contents(tmp_path) and not list(root.glob("out/*"))
    server.files["/mirror"] = tarred({f"./{name}": data for name, data in DONE.items()})
    download_task(toy, root)
    assert contents(root) == DONE


def test_a_refused_connection_is_reported(toy, root):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        sources = [{"url": f"http://127.0.0.1:{closed.getsockname()[1]}/a"}]
        with pytest.raises(LayerprobeError, match="/a: the connection failed"):
            download_task(replace(toy, sources=sources), root)


def test_an_archive_must_have_its_published_checksum(toy, server, root, tmp_path):
    server.files["/raw"] = zipped(RAW)
    with pytest.raises(LayerprobeError, match="/raw: the reply has the checksum"):
        download_task(replace(toy, sources=[{**toy.sources[0], "checksum": sha256(b"")}]), root)
    assert not contents(tmp_path)


def test_a_later_source_supplies_only_what_is_still_absent(toy, server, root, asked):
    server.files |= {"/raw": zipped({**RAW, "in/b.txt": b"other"}), "/b.txt": DONE["out/b.txt"]}
    download_task(toy, root)
    assert contents(root) == DONE and asked == ["/raw", "/mirror", "/b.txt"]


def test_a_damaged_archive_in_the_cache_is_fetched_again(toy, server, root, tmp_path, asked):
    server.files["/raw"] = zipped(RAW)
    download_task(toy, tmp_path / "first")
    [kept] = (tmp_path / "downloads/archives").iterdir()
    kept.write_bytes(b"damaged")
    download_task(toy, root)
    assert contents(root) == DONE and asked == ["/raw", "/raw"]


def test_the_users_files_stay_as_they_are(toy, server, root, asked):
    server.files["/raw"] = zipped(RAW)
    (root / "out").mkdir(parents=True)
    (root / "out/a.txt").write_bytes(b"mine")
    download_task(toy, root)
    download_task(toy, root)
    assert contents(root) == {**DONE, "out/a.txt": b"mine"} and asked == ["/raw"]
    assert not is_official(toy, root)


def test_a_file_that_appears_meanwhile_stays_too(toy, server, root, monkeypatch):
    def preprocessor(lines):
        (root / "out/a.txt").write_bytes(b"mine")
        return sts(lines)

    sts = PREPROCESSORS["sts"]
    monkeypatch.setitem(PREPROCESSORS, "sts", preprocessor)
    server.files["/raw"] = zipped(RAW)
    download_task(replace(toy, files={"a": "out/a.txt"}), root)
    assert contents(root) == {"out/a.txt": b"mine"}


def test_an_interruption_leaves_no_partial_file(toy, server, root, monkeypatch):
    def preprocessor(lines):
        yield next(lines)
        raise KeyboardInterrupt

    monkeypatch.setitem(PREPROCESSORS, "sts", preprocessor)
    server.files["/raw"] = zipped(RAW)
    with pytest.raises(KeyboardInterrupt):
        download_task(toy, root)
    assert not list(root.glob("out/*"))


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_does_not_choose_where_files_go(pack, toy, server, root, tmp_path):
    server.files["/raw"] = pack({"../stray": b"x", str(tmp_path / "stray"): b"x", **RAW})
    download_task(toy, root)
    assert contents(root) == DONE and not list(tmp_path.rglob("stray"))


def test_a_folder_that_cannot_be_written_is_not_blamed_on_the_source(toy, server, root, asked):
    server.files["/raw"] = zipped(RAW)
    root.touch()
    with pytest.raises(LayerprobeError, match=r"Cannot save the files of Toy.*writable"):
        download_task(toy, root)
    assert asked == ["/raw"]


def test_starter_tasks_need_nothing(root):
    download_task(catalogue()["starter-length"], root)
    assert not root.exists()


def test_sacremoses_is_imported_on_use():
    code = "import sys, layerprobe.datasets.fetch; sys.exit('sacremoses' in sys.modules)"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


@given(
    archive=st.sampled_from([zipped(RAW), tarred(RAW)[:2600], tarred(RAW, "w:gz")]),
    place=st.floats(0, 1),
    junk=st.binary(max_size=4),
    cut=st.booleans(),
)
def test_a_mangled_archive_raises_only_our_error(tmp_path_factory, archive, place, junk, cut):
    at, path = int(place * len(archive)), tmp_path_factory.getbasetemp() / "mangled"
    path.write_bytes(archive[:at] + junk + (b"" if cut else archive[at + len(junk) :]))
    try:
        list(read_lines(path, "in/b.txt", ""))
    except LayerprobeError as error:
        assert "\n" not in str(error)
