"""`jax.vmap` in chunks, on all devices and hosts, with checkpoints."""
