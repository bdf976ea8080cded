---cunn: nn on the GPU. The layers run on any device, so this only has to load both packages.
require("cutorch.driver")("cunn")
require("cutorch")
require("nn")
