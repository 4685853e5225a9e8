"""What a sweep is asked to do, encoder by encoder."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant, parse_variants

CONTROLS = ("majority", "random", "untrained", "shuffled", "selectivity", "mdl")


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
        if not isinstance(self.seeds, Integral) or self.seeds < 1:
            raise LayerprobeError(f"--seeds is {self.seeds!r}. Give how many seeds to run, like 5.")
        _ = self.chosen_controls

    @cached_property
    def chosen_controls(self) -> list[str]:
        names = [] if self.controls is None else parse_list(self.controls, "controls")
        for name in names:
            check_choice("control", name.lower(), [*CONTROLS, "all"])
        return [each for each in CONTROLS if {each, "all"} & set(map(str.lower, names))]

    @cached_property
    def extractor(self) -> Extractor:
        """Opening it may download the weights."""
        return Extractor(self.settings.open_encoder(self.encoder), self.settings)

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The encoder's layers. They stay known when its weights are unloaded."""
        return self.extractor.layer_spec

    @cached_property
    def variants(self) -> list[Variant]:
        options = self.settings.pooling_options
        return parse_variants(self.layers, self.pooling, self.layer_spec, options)

    @cached_property
    def chosen_tasks(self) -> list[Task]:
        return resolve_tasks(self.tasks)

    def on(self, tasks: Tasks) -> "EncoderEntry":
        """The same on other tasks, without opening the encoder again."""
        other = replace(self, tasks=tasks)
        vars(other).update(
            extractor=self.extractor, layer_spec=self.layer_spec, variants=self.variants
        )
        return other

    @property
    def label(self) -> str:
        """The encoder's name in results."""
        return self.extractor.encoder.label + self.settings.label_suffix
