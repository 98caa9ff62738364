"""What every other package stands on: errors, messages, atomic writes, devices, the optimiser loop and Dask."""
