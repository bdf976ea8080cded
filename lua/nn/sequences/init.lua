---Batches of sequences of different lengths.
require("nn.sequences.layout")
