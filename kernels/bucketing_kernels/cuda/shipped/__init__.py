"""The shipped reducers on a GPU. Each `.cu` file opens with how its kernels work."""
