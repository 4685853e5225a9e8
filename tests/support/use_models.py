"""Small Universal Sentence Encoders, saved as real TF1 Hub modules and TF2 SavedModels.

The scopes are named as in the published graphs. `PlainUse` computes the same in NumPy.
"""

import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from layerprobe.encoders.use.session import tensorflow
from tests.support.models import generated_sentences

WIDTH, OUTPUT_WIDTH, BLOCKS, LIMIT = 8, 12, 2, 128
_BUCKETS, _SHARDS = 7, 3
_PUNCTUATION = r"[.,:!()'-]"


@cache
def _vocabulary() -> list[str]:
    return sorted({"<S>", "</S>", *" ".join(generated_sentences(500)).lower().split()})


def _weight(name: str, *shape: int) -> np.ndarray:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return (rng.standard_normal(shape) / np.sqrt(shape[0] if shape[1:] else 4)).astype(np.float32)


def _embeddings() -> np.ndarray:
    return _weight("embeddings", WIDTH, len(_vocabulary()) + _BUCKETS).T.copy()


class PlainUse:
    """One sentence at a time, in NumPy."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    @staticmethod
    def tokens(text: str) -> list[str]:
        return ["<S>", *re.sub(_PUNCTUATION, " ", text.lower()).split(), "</S>"]

    def __call__(self, text: str) -> dict[str, np.ndarray]:
        """Each layer's values, as (tokens, width) or (width,)."""
        known, bucket = _vocabulary(), tensorflow().strings.to_hash_bucket_fast
        ids = [
            known.index(token) if token in known else len(known) + int(bucket(token, _BUCKETS))
            for token in self.tokens(text)
        ]
        x = _embeddings()[ids]
        if self._kind == "dan":
            layers = [x.sum(0) / np.sqrt(len(x))]
            for k in range(BLOCKS):
                layers.append(0.5 * layers[0] + np.tanh(self._dense(f"{k}", layers[-1])))
            pooled = layers[-1]
        else:
            layers = [x[:LIMIT] + np.sin(np.arange(len(x[:LIMIT])))[:, None]]
            for k in range(BLOCKS):
                x = layers[-1]
                scores = np.exp(self._dense(f"{k}/query", x) @ x.T / WIDTH)
                x = x + scores / scores.sum(1, keepdims=True) @ x
                normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
                normal *= _weight(f"{k}/scale", WIDTH)
                layers.append(x + np.maximum(self._dense(f"{k}/ffn", normal), 0))
            pooled = layers[-1].mean(0)
        output = np.tanh(self._dense("top", pooled, OUTPUT_WIDTH))
        numbered = {str(k): values for k, values in enumerate(layers)}
        return {**numbered, "output": output / np.linalg.norm(output)}

    @staticmethod
    def _dense(name, x, width=WIDTH):
        return x @ _weight(f"{name}/kernel", WIDTH, width) + _weight(f"{name}/bias", width)


class _Graph:
    """Builds the operations. `variable(name, values)` makes or finds a variable."""

    def __init__(self, kind, version, quirk, table, variable):
        self.tf, self.kind, self.version, self.quirk = tensorflow(), kind, version, quirk
        self.table = table
        self.variable = (lambda _, v: self.tf.constant(v)) if quirk == "frozen" else variable

    def __call__(self, text):
        tf = self.tf
        with tf.name_scope("text_preprocessor"):
            text = tf.strings.regex_replace(tf.strings.lower(text, "utf-8"), _PUNCTUATION, " ")
            tokens = tf.compat.v1.string_split("<S> " + text + " </S>")
            ids = self.table.lookup(tokens.values)
        root = {"dan": "EncoderDNN", "transformer": "EncoderTransformer"}[self.kind]
        with tf.name_scope("Encoder_en" if self.version == 1 else root):
            with tf.name_scope("EmbeddingLookup"):
                shards = [
                    self.variable(f"Embeddings/sharded_{i}", _embeddings()[i::_SHARDS])
                    for i in range(_SHARDS)
                ]
                x = tf.compat.v1.nn.embedding_lookup(shards, ids, "mod")
            pooled = getattr(self, self.kind)(x, tokens.indices, tokens.dense_shape)
            if self.quirk == "mixes":
                pooled += pooled - tf.reduce_mean(pooled, 0)
            with tf.name_scope("hidden_layers"):
                with tf.name_scope("tanh_layer_0"):
                    output = tf.tanh(self.dense("top", pooled, OUTPUT_WIDTH))
                return tf.nn.l2_normalize(output, 1)

    def dense(self, name, x, width=WIDTH):
        halves = np.split(_weight(f"{name}/kernel", WIDTH, width), 2)
        parts = [self.variable(f"w{name}/kernel/part_{i}", part) for i, part in enumerate(halves)]
        bias = self.variable(f"w{name}/bias", _weight(f"{name}/bias", width))
        return self.tf.tensordot(x, self.tf.concat(parts, 0), 1) + bias

    def block(self, scope, k):
        return self.tf.name_scope(f"Part{k}" if self.quirk == "unnamed" else f"{scope}_{k}")

    def dan(self, x, indices, shape):
        tf = self.tf
        x = skip = tf.math.unsorted_segment_sqrt_n(x, indices[:, 0], shape[0])
        for k in range(BLOCKS):
            with self.block("DNN/ResidualHidden", k):
                x = tf.add(0.5 * skip, tf.tanh(self.dense(f"{k}", x)), "sum")
        return x

    def transformer(self, x, indices, shape):
        """Padded between the blocks in TF1, and packed in TF2."""
        tf = self.tf
        with tf.name_scope("ClipToMaxLength"):
            kept = indices[:, 1] < LIMIT
            x, indices = tf.boolean_mask(x, kept), tf.boolean_mask(indices, kept)
            length = LIMIT if self.quirk == "fixed" else tf.minimum(shape[1], LIMIT)
            length = tf.cast(length, tf.int64)
        x += tf.sin(tf.cast(indices[:, 1:], tf.float32))

        def padded(rows, width=WIDTH):
            return tf.scatter_nd(indices, rows, tf.stack([shape[0], length, width]))

        mask = padded(tf.ones_like(indices[:, :1], tf.float32), 1)
        bias = 0.0 if self.quirk == "leaks" else (tf.transpose(mask, [0, 2, 1]) - 1) * 1e9
        packed = self.version == 2
        scope = "SparseTransformerEncode/Layer" if packed else "TransformerEncodeFast/encoder/layer"
        x = x if packed else padded(x)
        for k in range(BLOCKS):
            with self.block(f"Transformer/{scope}", k):
                with tf.name_scope("self_attention"):
                    keys = padded(x) if packed else x
                    scores = tf.matmul(self.dense(f"{k}/query", keys), keys, transpose_b=True)
                    mixed = tf.nn.softmax(scores / WIDTH + bias) @ keys
                    x += tf.gather_nd(mixed, indices) if packed else mixed
                with tf.name_scope("ffn"):
                    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
                    scale = self.variable(f"w{k}/scale", _weight(f"{k}/scale", WIDTH))
                    normal = (x - mean) * tf.math.rsqrt(variance + 1e-6) * scale
                    x = tf.add(x, tf.nn.relu(self.dense(f"{k}/ffn", normal)), "sum")
        return tf.reduce_sum((padded(x) if packed else x) * mask, 1) / tf.reduce_sum(mask, 1)


def save_use(folder: Path, kind: str = "dan", version: int = 2, quirk: str = "") -> Path:
    """Save a 'dan' or a 'transformer' in the format of TensorFlow `version` 1 or 2.

    Quirks: 'leaks' attends to padding, 'mixes' blends a batch's sentences, 'unnamed' has no
    numbered blocks, 'fixed' pads to one length, and 'frozen' has constants for weights.
    """
    (folder / "assets").mkdir(parents=True)
    vocabulary = folder / "assets" / "tokens.txt"
    vocabulary.write_text("\n".join(_vocabulary()) + "\n", "utf-8")
    (_save_hub_module if version == 1 else _save_saved_model)(folder, vocabulary, kind, quirk)
    return folder


def _table(tf, path):
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticVocabularyTable(lines, _BUCKETS)


def _save_saved_model(folder, vocabulary, kind, quirk):
    tf = tensorflow()
    module = tf.Module()
    module.table, module.weights = _table(tf, str(vocabulary)), {}

    def variable(name, values):
        if name not in module.weights:
            with tf.init_scope(), tf.name_scope(""):
                module.weights[name] = tf.Variable(values, name=name)
        return module.weights[name]

    body = tf.function(_Graph(kind, 2, quirk, module.table, variable).__call__, autograph=False)
    module.__call__ = tf.function(
        lambda inputs: {"outputs": body(inputs)},
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, str(folder), module.__call__)


def _save_hub_module(folder, vocabulary, kind, quirk):
    """As TF Hub wrote them: reference variables, no saver, no main op, and a graph for training."""
    tf = tensorflow()
    from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

    v1, saved = tf.compat.v1, saved_model_pb2.SavedModel(saved_model_schema_version=1)

    def variable(name, values):
        start = v1.constant_initializer(values)
        return v1.get_variable(name, values.shape, initializer=start, use_resource=False)

    with tf.Graph().as_default(), v1.Session() as session:
        path = tf.constant("SAVEDMODEL-ASSET")
        text = v1.placeholder(tf.string, [None], "fed_input_values")
        output = _Graph(kind, 1, quirk, _table(tf, path), variable)(text)
        if v1.global_variables():
            session.run(v1.global_variables_initializer())
        for tags, result in ((["train"], tf.nn.dropout(output, 0.5)), ([], output)):
            meta = saved.meta_graphs.add()
            meta.CopyFrom(v1.train.export_meta_graph())
            meta.meta_info_def.tags.extend(tags)
            signature = v1.saved_model.predict_signature_def({"text": text}, {"default": result})
            meta.signature_def["default"].CopyFrom(signature)
            asset = meta_graph_pb2.AssetFileDef(filename=vocabulary.name)
            asset.tensor_info.name = path.name
            meta.collection_def.pop("asset_filepaths", None)
            meta.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)
        if v1.global_variables():
            prefix = str(folder / "variables" / "variables")
            v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    (folder / "tfhub_module.pb").write_bytes(b"\x08\x03")
