---Modules that hold other modules.
require("nn.containers.container")
require("nn.containers.sequential")
require("nn.containers.tables")
require("nn.containers.joining")
require("nn.containers.decorators")
