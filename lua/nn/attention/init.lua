---Attention, and the layers that go with it in a transformer.
require("nn.attention.activations")
require("nn.attention.layers")
require("nn.attention.norms")
