"""Defines `EncoderEntry`: one encoder's name with the tasks, layers and poolings asked of it."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from layerprobe.core.errors import check_choice
from layerprobe.core.lists import CommaList, name_and_options, parse_list
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.encoders.request import EncoderName
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant, parse_variants


@dataclass(frozen=True)
class EncoderEntry:
    """One encoder with its own options. Entries for the same encoder share its extraction."""

    encoder: EncoderName
    settings: Settings
    tasks: Tasks = "starter"
    layers: CommaList = "all"
    pooling: CommaList | None = None
    controls: CommaList | None = None
    seeds: int = 1

    def __post_init__(self) -> None:
        _ = self.chosen_controls

    @cached_property
    def chosen_controls(self) -> list[str]:
        """The names of the controls that were asked for, in the registry's order."""
        names = [] if self.controls is None else parse_list(self.controls, "controls")
        for name in names:
            check_choice("control", name.lower(), [*CONTROLS, "all"])
        wanted = {name.lower() for name in names}
        return [name for name in CONTROLS if name in wanted or "all" in wanted]

    @property
    def named_controls(self) -> list[str]:
        """Those of `chosen_controls` that were asked for by name, and not only by 'all'."""
        names = [] if self.controls is None else parse_list(self.controls, "controls")
        return [name for name in self.chosen_controls if name in map(str.lower, names)]

    @cached_property
    def extractor(self) -> Extractor:
        """The encoder with its store. Opening it may download the weights."""
        return Extractor(self.settings.open_encoder(self.encoder), self.settings)

    @cached_property
    def variants(self) -> list[Variant]:
        """Every combination of the chosen layers and poolings."""
        options = self.settings.pooling_options
        self.extractor.expect_layers(self.layers)
        return parse_variants(self.layers, self.pooling, self.extractor.layer_spec, options)

    @cached_property
    def chosen_tasks(self) -> list[Task]:
        """The tasks that were asked for, not yet read."""
        return resolve_tasks(self.tasks)

    def on(self, tasks: Tasks) -> "EncoderEntry":
        """Return the same entry on other tasks, without opening the encoder again."""
        other = replace(self, tasks=tasks)
        vars(other).update(extractor=self.extractor, variants=self.variants)
        return other

    def with_variants(self, variants: list[Variant]) -> "EncoderEntry":
        """Return the same entry with other variants, without opening the encoder again."""
        other = copy(self)
        vars(other).update(variants=variants)
        return other

    @property
    def given_name(self) -> str:
        """What `@name=` calls the encoder in reports, if anything."""
        return self.extractor.encoder.given_name

    @property
    def typed_name(self) -> str:
        """The encoder as the user wrote it, less a `@name=` that is only for display."""
        name, pairs = name_and_options(str(self.encoder))
        others = [pair for pair in pairs if not pair.startswith("name=")]
        if others != pairs and self.given_name:
            return "@".join([name, *others])
        return str(self.encoder)

    @property
    def label(self) -> str:
        """The encoder's name in results."""
        return self.extractor.encoder.label + self.settings.label_suffix
