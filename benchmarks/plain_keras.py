"""The reference network in plain Keras: standard layers, compile and fit."""

import keras
import numpy as np


def train_network(windows, labels, validation, version, epochs, seed, on_epoch=lambda: None):
    """Train the network, and return a function from windows to probabilities."""
    keras.utils.set_random_seed(seed)
    penalty = keras.regularizers.L2(version.l2) if version.l2 else None
    inputs = keras.Input(windows.shape[1:])
    x = keras.layers.LSTM(64, return_sequences=True)(inputs)
    x = keras.layers.Dropout(version.dropout)(x)
    x = keras.layers.LSTM(32)(x)
    x = keras.layers.Dropout(version.dropout)(x)
    x = keras.layers.Concatenate()([x, inputs[:, -1]])
    x = keras.layers.Dense(64, activation="relu", kernel_regularizer=penalty)(x)
    x = keras.layers.Dense(32, activation="relu", kernel_regularizer=penalty)(x)
    model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(x))
    rate = keras.optimizers.schedules.CosineDecay(2e-4, 10000, 1e-5) if version.cosine else 2e-4
    model.compile(keras.optimizers.Adam(rate, clipnorm=1.0), "binary_crossentropy")
    model.fit(
        windows,
        labels,
        validation_data=validation,
        batch_size=64,
        epochs=epochs,
        callbacks=[
            keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True),
            keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: on_epoch()),
        ],
        verbose=0,
    )
    return lambda windows: np.ravel(model.predict(windows, batch_size=64, verbose=0))
