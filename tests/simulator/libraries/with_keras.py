import sys

import keras
import numpy
from keras import layers
from outcome import report

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [layers.Input((6,)), layers.Embedding(20, 8), layers.Conv1D(8, 3), layers.GRU(8), layers.Dense(2)]
)
if "--forget" in sys.argv:
    model.layers[-1].to("cpu")
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
tokens = numpy.random.randint(20, size=(32, 6))
history = model.fit(tokens, tokens[:, 0] % 2, batch_size=8, epochs=2, verbose=0)
report(model.parameters(), [*history.history["loss"], model.predict(tokens, verbose=0).sum()])
