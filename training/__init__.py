"""Trains the networks in `gpu_restore/cells/network.npz`. See `docs/network.md`."""
