---Batches of sequences of different lengths.
require("nn.sequences.layout")
require("nn.sequences.packing")
require("nn.sequences.frames")
require("nn.sequences.framewise")
