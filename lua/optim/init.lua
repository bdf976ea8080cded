-- Optimisation methods, and the bookkeeping of a training run. See docs/optim.md.
require("torch")
require("xlua") -- scripts use this global, and `sys`, without asking for them

---@class optim
local optim = {}
rawset(_G, "optim", optim)

local first_order = require("optim.methods.first_order")
optim.sgd = first_order.sgd
optim.nag = first_order.nag
optim.asgd = first_order.asgd
optim.adagrad = first_order.adagrad
optim.adadelta = first_order.adadelta
optim.rmsprop = first_order.rmsprop
optim.adam = first_order.adam
optim.adamw = first_order.adamw
optim.adamax = first_order.adamax
optim.rprop = first_order.rprop

optim.lbfgs = require("optim.methods.lbfgs")
optim.cg = require("optim.methods.cg")
optim.lswolfe = require("optim.methods.wolfe")
optim.polyinterp = require("optim.methods.interpolation").polyinterp
optim.FistaLS = require("optim.methods.fista")
optim.de = require("optim.methods.evolution").de
optim.cmaes = require("optim.methods.evolution").cmaes

optim.checkgrad = require("optim.checkgrad")
require("optim.ConfusionMatrix")
require("optim.Logger")

return optim
