"""The LSTM: its architecture, its training kernel and its NumPy inference."""
