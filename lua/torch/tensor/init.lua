---Tensors and storages: their classes, and the methods that are not mathematics.
local classes = require("torch.tensor.classes")
local native = require("torch.native")
local torch = require("torch.package")

require("torch.tensor.elements")
require("torch.tensor.pieces")
require("torch.tensor.pointers")

for element in ("Byte Char Short Int Long Float Double Half"):gmatch("%a+") do
  classes.declare(element, native.cpu, element, element:lower())
end
torch.setdefaulttensortype("torch.DoubleTensor")
