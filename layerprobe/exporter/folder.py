"""Writing the files of a sentence-transformers folder, apart from the transformer's weights."""

import json
from copy import deepcopy
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from sentence_transformers.sentence_transformer import modules

from layerprobe.core.files import read_json, write_json
from layerprobe.encoders.base import PROMPTS
from layerprobe.encoders.huggingface.sentence_head import SentenceHead
from layerprobe.encoders.huggingface.sentence_model import ModuleEntry, activation
from layerprobe.encoders.huggingface.template import Template
from layerprobe.encoders.huggingface.tokens import SAMPLE
from layerprobe.exporter.formats import CLASSIC_FLAGS, choose_format, classic_settings
from layerprobe.exporter.spec import MODES, ExportSpec
from layerprobe.exporter.steps import step_modules
from layerprobe.exporter.transformers4 import add_old_names
from layerprobe.exporter.truncation import Truncation

_PROMPT = "default"


def write_folder(spec: ExportSpec, truncation: Truncation, width: int, folder: Path) -> None:
    """Write the tokeniser, the modules and their settings. `width` is that of the layer."""
    resolved = spec.resolved
    classic = choose_format(spec, truncation).classic
    sentence = resolved.sources.sentence
    tokenizer = _tokenizer(spec)
    if spec.needs_chat_template:
        tokenizer.chat_template = _chat_template(spec)
    tokenizer.save_pretrained(folder)
    if classic:
        add_old_names(resolved.sources.model.read("config.json"), folder)
    transformer: dict[str, object] = {
        "max_seq_length": resolved.limit,
        "do_lower_case": bool(sentence and sentence.lower_case),
    }
    for name, of_prompt in spec.prompts.items():
        if of_prompt.limit != resolved.limit:
            transformer[f"{name}_length"] = of_prompt.limit
    if not classic:
        transformer["modality_config"] = _modalities(spec, truncation)
        transformer["module_output_name"] = "token_embeddings"
    write_json(folder / "sentence_bert_config.json", transformer)
    chain = _modules(spec, truncation, width, classic)
    if spec.head:
        weight, bias = (torch.tensor(part).float() for part in (spec.head.weight, spec.head.bias))
        chain.append(modules.Dense(weight.shape[1], len(bias), True, None, weight, bias))
        spec.head.write_classes(folder)
    _save_modules(chain, classic, folder)

    versions = {name: metadata.version(name) for name in ("sentence_transformers", "transformers")}
    config: dict[str, object] = {"model_type": "SentenceTransformer", "__version__": versions}
    config |= _prompt_settings(spec)
    if truncation.untied:  # a version without that switch would silently apply the final norm
        config["requirements"] = {"transformers": f">={versions['transformers']}"}
    if spec.is_output and sentence and sentence.truncate_dim:
        config["truncate_dim"] = sentence.truncate_dim
    write_json(folder / "config_sentence_transformers.json", config)


def _prompt_settings(spec: ExportSpec) -> dict[str, object]:
    """Return the prompts of `encode`, `encode_query` and `encode_document`, if there are any."""
    if spec.needs_chat_template:  # which gets the prompt as a system turn, and chooses by it
        return {"prompts": {name: name for name in spec.prompts}} if spec.prompts else {}
    # encode_query and encode_document look for these names, and ignore the default.
    prompts = {name: spec.prompts.get(name, spec.resolved).template.before for name in PROMPTS}
    if usual := spec.resolved.template.before:
        return {"prompts": {_PROMPT: usual, **prompts}, "default_prompt_name": _PROMPT}
    return {"prompts": prompts} if any(prompts.values()) else {}


def _modalities(spec: ExportSpec, truncation: Truncation) -> dict[str, object]:
    """Return the new format's settings for calling the transformer, and for finding the layer."""
    output = ["hidden_states", truncation.blocks] if truncation.untied else "last_hidden_state"
    call = {"method": "forward", "method_output_name": output}
    modalities: dict[str, object] = {"text": call}
    if spec.needs_chat_template:
        modalities["message"] = {**call, "format": "flat"}
    return modalities


def _save_modules(chain: list[Any], classic: bool, folder: Path) -> None:
    """Save each module that follows the transformer in its own folder, and write modules.json."""
    entries = [{"idx": 0, "name": "0", "path": "", "type": _path_of(modules.Transformer, classic)}]
    for i, module in enumerate(chain, 1):
        kind = type(module)
        path = f"{i}_{kind.__name__}"
        (folder / path).mkdir()
        module.save(str(folder / path))
        if classic and (settings := read_json(folder / path / "config.json")):
            write_json(folder / path / "config.json", classic_settings(kind.__name__, settings))
        entries.append({"idx": i, "name": str(i), "path": path, "type": _path_of(kind, classic)})
    write_json(folder / "modules.json", entries)


def _path_of(kind: type, classic: bool) -> str:
    """Return a module class's import path, as modules.json gives it in this format."""
    package = "sentence_transformers.models" if classic else kind.__module__
    return f"{package}.{kind.__name__}"


def _tokenizer(spec: ExportSpec) -> Any:
    """Return a copy of the tokeniser that pads and truncates as layerprobe does.

    It gives the model nothing but ids and a mask.
    """
    tokenizer = deepcopy(spec.resolved.tokenizer)
    if tokenizer.pad_token is None:  # a new token would have no embedding
        spare = [*tokenizer.all_special_tokens, tokenizer.convert_ids_to_tokens(0)]
        tokenizer.pad_token = tokenizer.eos_token or spare[0]
    settings = {
        "padding_side": "right",
        "truncation_side": "left" if spec.keeps_tail else "right",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": spec.resolved.limit or tokenizer.model_max_length,
    }
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    tokenizer.init_kwargs.update(settings)  # only these are saved
    return tokenizer


def _chat_template(spec: ExportSpec) -> str:
    """Return the templates as one Jinja chat template. A system turn may name a prompt."""
    jinja = _as_jinja(spec.resolved.template, spec.resolved.tokenizer)
    for name, resolved in spec.prompts.items():
        is_named = f"messages | length > 1 and messages[0]['content'] == '{name}'"
        own = _as_jinja(resolved.template, resolved.tokenizer)
        jinja = f"{{% if {is_named} %}}{own}{{% else %}}{jinja}{{% endif %}}"
    return jinja


def _as_jinja(template: Template, tokenizer: Any) -> str:
    """Return one template in Jinja, with the special tokens, which a chat does not get added."""
    before, after = template.before, template.after
    if not template.complete:
        sample = tokenizer(SAMPLE, return_special_tokens_mask=True, verbose=False)
        tokens = tokenizer.convert_ids_to_tokens(sample["input_ids"])
        content = [i for i, special in enumerate(sample["special_tokens_mask"]) if not special]
        before = "".join(tokens[: content[0]]) + before
        after += "".join(tokens[content[-1] + 1 :])
    first, last = (json.dumps(side, ensure_ascii=False) for side in (before, after))
    trim = " | trim" if template.strips else ""
    text = f"(messages[-1]['content']{trim})"
    return "{{ " + " ~ ".join([first, text, last]) + " }}"


def _modules(spec: ExportSpec, truncation: Truncation, width: int, classic: bool) -> list[Any]:
    """Build the modules that follow the transformer."""
    pooling, sentence = spec.variant.pooling, spec.resolved.sources.sentence
    steps = step_modules(spec)
    if spec.is_output:
        assert sentence is not None
        loaded = SentenceHead(sentence, 0, spec.resolved.init_seed).after_pooling
        rest = [_library_module(*pair) for pair in zip(sentence.modules[2:], loaded, strict=True)]
        pooling_modules = _pooling(width, list(sentence.modes), spec.pools_prompt, classic)
        return [*pooling_modules, *rest, *steps]
    names = [pooler.name for pooler in pooling.poolers]
    chain = _pooling(width, [MODES[name] for name in names], True, classic)
    if "min" in names:
        negate = _negation(width, "token_embeddings")
        chain = [negate, *chain, _negation(width * len(names), "sentence_embedding")]
    if truncation.mixes_layers(spec):
        counts = torch.bincount(torch.tensor(spec.states), minlength=truncation.blocks + 1)
        start = min(spec.states)
        weights = torch.nn.Parameter(counts[start:].float())
        chain.insert(0, modules.WeightedLayerPooling(width, truncation.blocks, start, weights))
    return [*chain, *steps]


def _pooling(width: int, modes: Any, include_prompt: bool, classic: bool) -> list[Any]:
    """Build the modules that concatenate the pooling `modes`, in that order.

    The classic format has a fixed order, so for another a Dense module rearranges the values.
    """
    fixed: Any = [mode for mode in CLASSIC_FLAGS if mode in modes]
    if not classic or fixed == modes:
        return [modules.Pooling(width, modes, include_prompt)]
    blocks = torch.tensor([[float(mode == other) for other in fixed] for mode in modes])
    weight = torch.kron(blocks, torch.eye(width))
    reorder = modules.Dense(weight.shape[1], weight.shape[0], False, None, init_weight=weight)
    return [modules.Pooling(width, fixed, include_prompt), reorder]


def _negation(width: int, feature: str) -> Any:
    """Build a Dense module that negates `feature`. Min pooling is max pooling between two."""
    weight = -torch.eye(width)
    return modules.Dense(width, width, False, None, init_weight=weight, module_input_name=feature)


def _library_module(entry: ModuleEntry, loaded: torch.nn.Module) -> Any:
    """Build the library's module for `entry`, with the weights of our module `loaded`.

    They are copied from there, since random weights are in no file.
    """
    config = entry.config
    module: torch.nn.Module
    if entry.kind == "Dense":
        function = activation(config)
        assert function is not None
        sizes = config["in_features"], config["out_features"]
        residual = config.get("use_residual", False)
        module = modules.Dense(*sizes, config.get("bias", True), function(), use_residual=residual)
    elif entry.kind == "LayerNorm":
        module = modules.LayerNorm(config["dimension"])
    else:
        module = getattr(modules, entry.kind)(**config)
    module.load_state_dict(loaded.state_dict())
    return module
