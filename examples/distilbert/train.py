"""Fine-tunes DistilBERT in TensorFlow, and classifies a text with it."""

import argparse
import os
import random
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # before TensorFlow is imported

import tensorflow as tf
import tf_keras
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoTokenizer, TFAutoModelForSequenceClassification
from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model
from transformers.utils import cached_file

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help="a subfolder of .txt files for each class")
parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="a name on the hub, or a folder")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--gpu", action="store_true", help="stop unless TensorFlow has a GPU")
parser.add_argument("--text", default="A wonderful film.", help="to classify at the end")
options = parser.parse_args()
if options.folder and not any(options.folder.glob("*/*.txt")):
    parser.error(f"{options.folder} has no CLASS/*.txt files")

# TensorFlow would fall back on the CPU without a word, and then run out of memory or time.
if (options.gpu or os.environ.get("ACCELENV_DEVICE", "cpu") != "cpu") and not tf.config.list_physical_devices("GPU"):
    sys.exit("A GPU was asked for, and TensorFlow has none. `accelenv doctor --target cuda` says why.")
tf_keras.utils.set_random_seed(0)

if options.folder:
    samples = [(path.read_text(errors="replace"), path.parent.name) for path in sorted(options.folder.glob("*/*.txt"))]
else:
    words = {"neg": ["dull", "awful", "boring", "terrible"], "pos": ["great", "moving", "superb", "lovely"]}
    things = ["film", "story", "book", "play", "show", "cast", "song", "scene", "plot", "album"]
    samples = [(f"The {thing} was {word}.", label) for label in words for word in words[label] for thing in things]
random.shuffle(samples)
classes = sorted({label for _, label in samples})

tokenizer = AutoTokenizer.from_pretrained(options.model)
model = TFAutoModelForSequenceClassification.from_config(
    AutoConfig.from_pretrained(options.model, num_labels=len(classes))
)
model.build_in_name_scope()
# In two steps, because `from_pretrained` of transformers 4.57 fails on torch's weights in a safetensors file.
load_pytorch_state_dict_in_tf2_model(
    model, load_file(cached_file(options.model, "model.safetensors")), allow_missing_keys=True
)


def encode(texts):
    # Attention's memory grows with the square of the length.
    return dict(tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="np"))


model.compile(tf_keras.optimizers.Adam(5e-5), metrics=["accuracy"])
labels = tf.constant([classes.index(label) for _, label in samples]).numpy()
history = model.fit(
    encode([text for text, _ in samples]), labels, batch_size=8, epochs=options.epochs, validation_split=0.2, verbose=2
).history

scores = model(encode([options.text])).logits
print(f"{options.text!r} is {classes[int(tf.argmax(scores[0]))]}")
print(f"accuracy {history['val_accuracy'][-1]:.2f} on {'cuda' if 'GPU' in scores.device else 'cpu'}")
