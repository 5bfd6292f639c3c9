# Also set executor.address to a running scheduler's tcp://HOST:PORT.
name: dask
