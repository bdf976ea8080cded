---Containers that place modules on GPUs. While their type is a host one they only pass calls on,
---so that a model which has them also runs without a GPU.
require("nn.devices.gpu")
require("nn.devices.parallel")
