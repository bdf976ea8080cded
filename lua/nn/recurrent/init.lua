---Recurrent layers.
require("nn.recurrent.layers")
