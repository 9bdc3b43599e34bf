"""The values of weights: from a module or a checkpoint, to the runtime or the disk."""
