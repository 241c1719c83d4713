"""A schedule as a folder of `.npy` shards, which docs/distributed.md lays out."""
