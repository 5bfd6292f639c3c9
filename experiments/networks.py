"""The networks of ``experiment=networks``. Copy this file as a template.

Stored studies refer to these functions by name, so the names must not change.
"""

import keras
from keras import layers


def gru(shape: tuple[int, int], units: int = 32, dropout: float = 0.3) -> keras.Model:
    """Build a one-layer GRU classifier for windows of ``shape``, (bars, features)."""
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.GRU(units),
            layers.Dropout(dropout),
            layers.Dense(1, activation="sigmoid"),
        ]
    )


def convolutional(shape: tuple[int, int], filters: int = 16, dropout: float = 0.3) -> keras.Model:
    """Build a causal convolutional classifier for windows of ``shape``, (bars, features).

    The output layer sees the activations of the last bar, and their mean over the window.
    """
    windows = keras.Input(shape)
    hidden = windows
    for _ in range(2):
        hidden = layers.Conv1D(filters, 5, padding="causal", activation="relu")(hidden)
    last_bar = layers.Flatten()(layers.Cropping1D((shape[0] - 1, 0))(hidden))
    hidden = layers.Concatenate()([last_bar, layers.GlobalAveragePooling1D()(hidden)])
    hidden = layers.Dropout(dropout)(hidden)
    return keras.Model(windows, layers.Dense(1, activation="sigmoid")(hidden))
