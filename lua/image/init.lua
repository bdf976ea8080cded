---Images as tensors of channels x height x width: files, geometry, colour, filters and drawing.
local image = require("image.package")

require("image.color")
require("image.display")
require("image.drawing")
require("image.files")
require("image.filters")
require("image.geometry")
require("image.warping")
require("xlua")

rawset(_G, "image", image)
return image
