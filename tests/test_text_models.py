"""Models with vocabularies and tables run and fine-tune as in Keras, and TensorFlow reloads the results."""

import csv
import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from harness.agreement import Training, assert_same_losses, assert_same_outputs, assert_same_training
from harness.program import CROSS_ENTROPY
from harness.subject import ONE_STEP, PlainExport, Recipe

WORDS = [f"w{number}" for number in range(40)] + ["café", "naïve"]
ROWS, BATCH = 96, 16
EPOCHS = Recipe("adam", 0.01, epochs=3, batch_size=16)


def sentences(rows, seed=0):
    rng = np.random.default_rng(seed)
    pool = [*WORDS, "W3,", '"w4"', "unknown", "w5!"]
    return np.array([[" ".join(rng.choice(pool, rng.integers(1, 14)))] for _ in range(rows)], object)


def sequence_model(folder):
    (folder / "words.txt").write_text("\n".join(WORDS))
    text = keras.Input((1,), dtype="string", name="text")
    ids = layers.TextVectorization(vocabulary=str(folder / "words.txt"), output_sequence_length=10)(text)
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(len(WORDS) + 2, 8, "he_normal")(ids))
    return keras.Model(text, layers.Dense(3)(pooled))


def mixed_model(_):
    """A layer with weights comes before the text is touched."""
    numbers, text = keras.Input((4,), name="numbers"), keras.Input((), dtype="string", name="text")
    hidden = layers.Dense(3, "tanh")(layers.Dense(5, "tanh")(layers.Dense(6, "tanh")(numbers)))
    vectorize = layers.TextVectorization(ngrams=2, output_mode="tf_idf", max_tokens=60)
    vectorize.adapt(sentences(50, seed=1).ravel().tolist())
    return keras.Model(
        {"numbers": numbers, "text": text}, layers.Dense(3)(layers.Concatenate()([hidden, vectorize(text)]))
    )


class TextExport(PlainExport):
    """NumPy's files hold text as bytes, and Keras takes it as tensors."""

    def keras_inputs(self, rows=None):
        return keras.tree.map_structure(tf.constant, super().keras_inputs(rows))


@pytest.fixture(scope="module", params=[sequence_model, mixed_model])
def subject(request, tmp_path_factory):
    keras.utils.set_random_seed(1)
    folder, rng = tmp_path_factory.mktemp("text"), np.random.default_rng(0)
    model = request.param(folder)
    inputs = {"text": np.char.encode(sentences(ROWS).astype(str)), "numbers": rng.normal(size=(ROWS, 4)).astype("f")}
    inputs = {x.name: inputs[x.name].reshape(ROWS, *x.shape[1:]) for x in model.inputs}
    subject = TextExport(folder, model, inputs, rng.integers(0, 3, ROWS))
    assert subject.exported.is_dir()
    return subject


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_text_model_fine_tunes_like_keras(subject, program, replicas):
    assert_same_training(subject.by_ringstep(program, ONE_STEP, replicas=replicas), subject.by_keras(ONE_STEP))
    assert_same_losses(subject.by_ringstep(program, EPOCHS, replicas=replicas), subject.by_keras(EPOCHS))
    reloaded = tf.saved_model.load(str(program.folder / "trained"))
    (ours,) = program.run(program.folder / "trained", subject.inputs, replicas=replicas).values()
    assert_same_outputs(ours, reloaded.serve(subject.keras_inputs()).numpy())


@pytest.mark.parametrize("replicas", [1, 3])
def test_it_fine_tunes_from_csv(subject, program, replicas):
    columns = {"y": subject.labels, "text": np.char.decode(subject.inputs["text"].ravel())}
    columns |= {f"numbers_{at}": column for at, column in enumerate(np.transpose(subject.inputs.get("numbers", [])))}
    with (program.folder / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    trained = subject.by_ringstep(program, ONE_STEP, data="data.csv", replicas=replicas)
    assert_same_training(trained, subject.by_keras(ONE_STEP))


def test_more_batches_need_no_more_plans(subject, program):
    def plans(rows):
        model, options = subject.train_call(program, Recipe("sgd", rows=range(rows), batch_size=8), "label")
        return len(re.findall(r"fallback_gathers", program.succeeds("train", model, explain=True, **options).stderr))

    assert 0 < plans(8) == plans(ROWS)


def train_in_order(program, model, text, labels, **options):
    options |= {"label": "y", "loss": CROSS_ENTROPY, "optimizer": "sgd", "learning_rate": 1, "batch_size": BATCH}
    data = program.npz("data.npz", text=text, y=labels)
    return program.succeeds(
        "train", model, data=data, no_shuffle=True, json=True, replicas=3, output="trained", **options
    )


def assert_trained_alike(program, result, vectors, scores, text, labels):
    """Takes the same steps in TensorFlow."""
    before, losses = vectors.numpy(), []
    for rows in np.arange(len(text)).reshape(-1, BATCH):
        with tf.GradientTape() as tape:
            losses.append(
                tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[rows], scores(text[rows])))
            )
        vectors.assign_sub(tf.convert_to_tensor(tape.gradient(losses[-1], vectors)))
    reloaded = tf.saved_model.load(str(program.folder / "trained"))
    ours = Training([json.loads(result.stdout)["loss"]], ["vectors"], [before], [reloaded.vectors.numpy()])
    assert_same_training(ours, Training([np.mean(losses)], ["vectors"], [before], [vectors.numpy()]))
    return reloaded


class Counter(tf.Module):
    """Embeds words by a vocabulary, and counts those that training meets in two mutable tables."""

    def __init__(self, anonymous):
        entries = tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(len(WORDS)))
        self.ids = tf.lookup.StaticHashTable(entries, len(WORDS), experimental_is_anonymous=anonymous)
        kinds = tf.lookup.experimental
        self.plain = kinds.MutableHashTable(tf.string, tf.int64, 0, experimental_is_anonymous=anonymous)
        self.dense = kinds.DenseHashTable(
            tf.string, tf.int64, 0, "<empty>", "<gone>", 4, experimental_is_anonymous=anonymous
        )
        for table in (self.plain, self.dense):
            table.insert(["before", "w1"], np.int64([5, 100]))
        self.vectors = tf.Variable(np.random.default_rng(0).normal(size=(len(WORDS) + 1, 3)).astype("f"))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def counts(self, text):
        return {"plain": self.plain.lookup(text), "dense": self.dense.lookup(text), "ids": self.ids.lookup(text)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def training(self, text):
        tokens = tf.strings.split(text).to_sparse()
        words, _, seen = tf.unique_with_counts(tokens.values, tf.int64)
        for table in (self.plain, self.dense):
            table.insert(words, table.lookup(words) + seen)
        return tf.nn.embedding_lookup_sparse(self.vectors, self.ids.lookup(tokens), None, combiner="mean")

    def save(self, folder):
        tf.saved_model.save(self, str(folder), {"serving_default": self.counts, "training": self.training})


@pytest.mark.parametrize("form", ["named", "anonymous", "saved_again"])
def test_tables_are_restored_changed_and_saved(program, form):
    module, folder = Counter(form == "anonymous"), program.folder / "model"
    module.save(folder)
    if form == "saved_again":
        loaded, folder = tf.saved_model.load(str(folder)), program.folder / "again"
        tf.saved_model.save(loaded, str(folder), loaded.signatures)
    probes = np.char.encode([*WORDS, "before", "unknown", "never"])

    def assert_same_counts(counts):
        for name, expected in module.counts(probes).items():
            np.testing.assert_array_equal(counts[name], expected)

    assert_same_counts(program.run(folder, {"text": probes}))
    text, labels = np.char.encode(sentences(48).astype(str)).ravel(), np.arange(48) % 3
    result = train_in_order(program, folder, text, labels)
    reloaded = assert_trained_alike(program, result, module.vectors, module.training, text, labels)
    assert_same_counts(reloaded.counts(probes))
    assert_same_counts(program.run(program.folder / "trained", {"text": probes}))


def bag_of_ids(vectors, ids):
    return tf.nn.safe_embedding_lookup_sparse(vectors, ids.to_sparse(), combiner="sqrtn")


def ragged_mean(vectors, ids):
    return tf.reduce_mean(tf.tanh(tf.nn.embedding_lookup(vectors, ids)), 1)


@pytest.mark.parametrize("pool", [bag_of_ids, ragged_mean])
def test_embedding_bags_train_on_a_few_plans(program, pool):
    module = tf.Module()
    module.vectors = tf.Variable(np.random.default_rng(0).normal(size=(50, 3)).astype("f"))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def scores(text):
        return pool(module.vectors, tf.strings.to_hash_bucket_fast(tf.strings.split(text), 50))

    tf.saved_model.save(module, str(program.folder / "model"), scores)
    text, labels = np.char.encode(sentences(480).astype(str)).ravel(), np.arange(480) % 3
    result = train_in_order(program, "model", text, labels, explain=True)
    assert len(re.findall(r"fallback_gathers", result.stderr)) < len(text) / BATCH / 2
    assert_trained_alike(program, result, module.vectors, scores, text, labels)


def test_a_frozen_graph_initializes_its_tables(program):
    with tf.Graph().as_default() as graph:
        table = tf.compat.v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
        tf.identity(table.lookup(tf.compat.v1.placeholder(tf.string, [None], "word")), "id")
        tf.compat.v1.tables_initializer()
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert program.run("graph.pb", {"word": np.array([b"b", b"c"])}, fetch="id")["id"].tolist() == [2, -1]


def test_a_vocabulary_outside_the_model_is_refused(program):
    (program.folder / "secret.txt").write_text("password\n")
    with tf.Graph().as_default() as graph:
        table = tf.compat.v1.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer("secret.txt", tf.int64, -1, tf.string, -2), ""
        )
        tf.identity(table.lookup(tf.constant([0], tf.int64)), "line")
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    program.refuses(
        "run", "graph.pb", fetch="line", input=program.npz("in.npz"), output="out.npz", naming=["secret.txt", "allow"]
    )
