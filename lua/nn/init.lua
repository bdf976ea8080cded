---nn: neural-network modules, containers and criteria.
require("torch")
local nn = require("nn.package")
package.loaded.nn = nn

require("nn.utils")
require("nn.module")
require("nn.containers")
require("nn.state")
require("nn.precision")
require("nn.layers")
require("nn.criteria")
require("nn.spatial")
require("nn.special")
require("nn.recurrent")
require("nn.attention")
require("nn.graph")
require("nn.reshaping")
require("nn.sequences")
require("nn.shapes")
require("nn.devices")
require("nn.compile")
require("nn.subclassing")
require("nn.old_files")

require("nn.overrides").seal_package(nn)

return nn
