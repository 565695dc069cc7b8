"""A Keras model that outlives a time limit, on any backend."""

import accelenv_resume
import keras
import numpy as np

generator = np.random.default_rng(0)
points = generator.normal(size=(640, 16)).astype("float32")
labels = (points @ generator.normal(size=(16, 4))).argmax(1)

model = keras.Sequential([keras.Input([16]), keras.layers.Dense(64, "relu"), keras.layers.Dense(4, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(points, labels, epochs=4, verbose=2, callbacks=[accelenv_resume.keras_callback("checkpoint.weights.h5")])
print(f"{int(model.optimizer.iterations)} steps in all")
