"""What the other folders share: checks of plain values, files, tensors and the IR's syntax."""
