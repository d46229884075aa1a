"""The jobs that read rows. Each is made of reducers, and so runs on threads or on Dask."""
