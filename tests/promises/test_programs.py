"""Programs keep working: nothing leaves the snapshot, and nothing in it changes."""

import json

from tests.promises.surface import SNAPSHOT, surface


def test_all_that_was_promised_still_holds():
    promised, now = json.loads(SNAPSHOT.read_text()), surface()
    assert {name: now.get(name) for name in promised} == promised


def test_nothing_becomes_public_by_accident():
    unlisted = surface().keys() - json.loads(SNAPSHOT.read_text()).keys()
    assert not unlisted, "If these are meant to last, run: python -m tests.promises.surface"
