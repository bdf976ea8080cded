---The parts of the tensor API that are not rows of the native module.
require("torch.math.random")
require("torch.math.printing")
