"""The parts of `batch`: find the inputs, spread the work, and keep the output folder."""
