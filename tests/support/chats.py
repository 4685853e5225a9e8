"""Chat templates in four styles, each with a twin in plain Python that knows where each turn is."""

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from tests.support.models import generated_sentences

SPECIAL = ["<pad>", "<s>", "</s>", "<|start|>", "<|end|>"]
TEMPLATES = {
    # Always a system turn, which gives the date. Contents are trimmed.
    "llama": (
        "{{ bos_token }}<|start|>system\n\nToday: {{ strftime_now('%d %b %Y') }}\n\n"
        "{% for m in messages %}"
        "{% if m.role != 'system' %}<|end|><|start|>{{ m.role + '\n\n' }}{% endif %}"
        "{{ m.content | trim }}{% endfor %}<|end|>"
        "{% if add_generation_prompt %}{{ '<|start|>assistant\n\n' }}{% endif %}"
    ),
    # A default system prompt, and no reasoning in earlier turns.
    "qwen": (
        "{% if messages[0].role != 'system' %}{{ '<|start|>system\nYou help.<|end|>\n' }}"
        "{% endif %}{% for m in messages %}{% set said = m.content %}"
        "{% if m.role == 'assistant' and not loop.last %}"
        "{% set said = said.split('</think>')[-1] %}{% endif %}"
        "{{ '<|start|>' + m.role + '\n' + said + '<|end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
    ),
    # The system turn goes into the first user turn, and the assistant is called model.
    "gemma": (
        "{{ bos_token }}{% set has_system = messages[0].role == 'system' %}"
        "{% for m in messages if m.role != 'system' %}"
        "{% if (m.role == 'user') != loop.index is odd %}"
        "{{ raise_exception('roles must alternate') }}{% endif %}"
        "{{ '<|start|>' + ('user' if m.role == 'user' else 'model') + '\n' }}"
        "{% if loop.first and has_system %}{{ messages[0].content + '\n\n' }}{% endif %}"
        "{{ m.content | trim + '<|end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|start|>model\n' }}{% endif %}"
    ),
    # The system turn goes into the last user turn, and the headings are ordinary text.
    "mistral": (
        "{{ bos_token }}{% set users = messages | selectattr('role', 'eq', 'user') | list %}"
        "{% for m in messages %}{% if m.role == 'user' %}{{ '[INST] ' }}"
        "{% if m is sameas users[-1] and messages[0].role == 'system' %}"
        "{{ messages[0].content + '\n\n' }}{% endif %}{{ m.content + '[/INST]' }}"
        "{% elif m.role == 'assistant' %}{{ ' ' + m.content | trim + eos_token }}"
        "{% endif %}{% endfor %}"
    ),
}


def pieces(style, messages):
    """The rendered text as (piece, turn) pairs, where the template's own have the turn -1."""
    turns = [(i, message["role"], message["content"]) for i, message in enumerate(messages)]
    system = [(said, i) for i, role, said in turns if role == "system"]
    others = [turn for turn in turns if turn[1] != "system"]
    prompts = turns[-1][1] != "assistant"
    if style == "llama":
        found = [
            "<s><|start|>system\n\nToday: 26 Jul 2024\n\n",
            *[(said.strip(), i) for said, i in system],
        ]
        for i, role, said in others:
            found += [f"<|end|><|start|>{role}\n\n", (said.strip(), i)]
        found += ["<|end|>", "<|start|>assistant\n\n" * prompts]
    elif style == "qwen":
        found = [] if system else ["<|start|>system\nYou help.<|end|>\n"]
        for i, role, said in turns:
            is_earlier_answer = role == "assistant" and i < len(turns) - 1
            kept = said.split("</think>")[-1] if is_earlier_answer else said
            found += [f"<|start|>{role}\n", (kept, i), "<|end|>\n"]
        found.append("<|start|>assistant\n" * prompts)
    elif style == "gemma":
        found = ["<s>"]
        for i, role, said in others:
            found.append("<|start|>user\n" if role == "user" else "<|start|>model\n")
            if system and i == 1:
                found += [system[0], "\n\n"]
            found += [(said.strip(), i), "<|end|>\n"]
        found.append("<|start|>model\n" * prompts)
    else:
        found, last_user = ["<s>"], max(i for i, role, _ in turns if role == "user")
        for i, role, said in others:
            if role == "assistant":
                found += [" ", (said.strip(), i), "</s>"]
            else:
                folded = [system[0], "\n\n"] if system and i == last_user else []
                found += ["[INST] ", *folded, (said, i), "[/INST]"]
    return [(piece, -1) if isinstance(piece, str) else piece for piece in found]


def ids_and_turns(tokenizer, labelled):
    """Tokenise (piece, turn) pairs as one text. A token has the turn of any character it covers."""
    text = "".join(piece for piece, _ in labelled)
    turn_at = [turn for piece, turn in labelled for _ in piece]
    found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    turns = [
        next((turn for turn in reversed(turn_at[start:stop]) if turn >= 0), -1)
        for start, stop in found["offset_mapping"]
    ]
    return found["input_ids"], np.array(turns)


def chat_tokenizer(template, spaces="bytes"):
    """A small BPE tokeniser, of GPT-2's kind or of SentencePiece's. It adds <s> to plain text."""
    backend = Tokenizer(models.BPE())
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if spaces == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        alphabet += ["\n", "🙂"]
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([*generated_sentences(50), *["user\n\n assistant"] * 50], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=template,
    )


def chat(*contents, system=None):
    """Messages that alternate from the user, after an optional system turn."""
    opening = [] if system is None else [{"role": "system", "content": system}]
    roles = ["user", "assistant"] * len(contents)
    return opening + [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]


def chat_rows(count):
    """Labelled conversations, in which only the assistant's first turn tells the label."""
    questions = generated_sentences(count)
    return [
        {
            "messages": chat(
                question[:60], ["yes yes", "no never"][i % 2], *["why"] * (i % 3 == 0)
            ),
            "label": ["agrees", "refuses"][i % 2],
        }
        for i, question in enumerate(f"{i} {text}" for i, text in enumerate(questions))
    ]
