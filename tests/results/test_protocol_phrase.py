import pytest

from layerprobe.results.protocols import protocol_phrase, task_protocols

SEARCH = {"protocol": "logistic", "ignores_protocol": True}


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ({"search": SEARCH}, "with nothing trained"),
        ({"search": SEARCH, "TREC": {"protocol": "senteval"}}, "protocol senteval"),
        ({"search": SEARCH, "reviews": {"protocol": "logistic"}}, "protocol logistic"),
    ],
)
def test_only_a_protocol_that_has_an_effect_is_named(tasks, expected):
    names = [about["protocol"] for about in tasks.values()]
    protocols = {name: {"name": name, "comparable": False} for name in names}
    info = {"tasks": tasks, "protocols": protocols, "protocol": protocols["logistic"]}
    assert protocol_phrase(tasks, task_protocols(info)) == expected
