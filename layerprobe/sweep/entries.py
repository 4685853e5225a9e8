"""What a sweep is asked to do, encoder by encoder."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

from layerprobe.core.anatomy import Anatomy
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import CommaList, items
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.own.selection import Tasks, resolve_tasks
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant, parse_variants

CONTROLS = ("majority", "random", "untrained", "shuffled", "selectivity", "mdl")


@dataclass(frozen=True)
class Entry:
    """One encoder with its own options. Entries for the same encoder share its extraction."""

    encoder: EncoderName
    settings: Settings
    tasks: Tasks = "starter"
    layers: CommaList = "all"
    pooling: CommaList | None = None
    controls: CommaList | None = None
    seeds: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.seeds, Integral) or self.seeds < 1:
            raise LayerprobeError(f"--seeds is {self.seeds!r}. Give how many seeds to run, like 5.")
        _ = self.chosen_controls

    @cached_property
    def chosen_controls(self) -> list[str]:
        names = [] if self.controls is None else items(self.controls, "controls")
        for name in names:
            check_choice("control", name.lower(), [*CONTROLS, "all"])
        return [each for each in CONTROLS if {each, "all"} & set(map(str.lower, names))]

    @cached_property
    def extractor(self) -> Extractor:
        """Opening it may download the weights."""
        return Extractor(self.settings.open_encoder(self.encoder), self.settings)

    @cached_property
    def anatomy(self) -> Anatomy:
        """The encoder's layers. They stay known when its weights are unloaded."""
        return self.extractor.anatomy

    @cached_property
    def variants(self) -> list[Variant]:
        options = self.settings.pooling_options
        return parse_variants(self.layers, self.pooling, self.anatomy, options)

    @cached_property
    def chosen_tasks(self) -> list[Task]:
        return resolve_tasks(self.tasks)

    def on(self, tasks: Tasks) -> "Entry":
        """The same on other tasks, without opening the encoder again."""
        other = replace(self, tasks=tasks)
        vars(other).update(extractor=self.extractor, anatomy=self.anatomy, variants=self.variants)
        return other

    @property
    def label(self) -> str:
        """The encoder's name in results."""
        return self.extractor.encoder.label + self.settings.label_suffix
