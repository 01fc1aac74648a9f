"""Datasets whose files each hold many samples: MNIST's IDX, CIFAR's binary batches and Heidelberg's HDF5."""
