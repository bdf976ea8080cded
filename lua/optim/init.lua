-- Optimisation methods, and the bookkeeping of a training run. See docs/optim.md.
require("torch")
require("xlua") -- scripts use this global, and `sys`, without asking for them

---@class optim
local optim = {}
rawset(_G, "optim", optim)

local momentum = require("optim.methods.momentum")
optim.sgd = momentum.sgd
optim.nag = momentum.nag
optim.asgd = momentum.asgd

local adaptive = require("optim.methods.adaptive")
optim.adagrad = adaptive.adagrad
optim.adadelta = adaptive.adadelta
optim.rmsprop = adaptive.rmsprop
optim.adam = adaptive.adam
optim.adamw = adaptive.adamw
optim.adamax = adaptive.adamax
optim.rprop = adaptive.rprop

optim.lbfgs = require("optim.methods.lbfgs")
optim.cg = require("optim.methods.cg")
optim.lswolfe = require("optim.methods.wolfe")
optim.polyinterp = require("optim.methods.interpolation").polyinterp
optim.FistaLS = require("optim.methods.fista")
optim.de = require("optim.methods.de")
optim.cmaes = require("optim.methods.cmaes")

optim.checkgrad = require("optim.checkgrad")
require("optim.ConfusionMatrix")
require("optim.Logger")

return optim
