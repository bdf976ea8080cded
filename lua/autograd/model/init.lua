---Ready-made networks. Each constructor returns a function and its parameters.
local feedforward = require("autograd.model.feedforward")
local recurrent = require("autograd.model.recurrent")

return {
  NeuralNetwork = feedforward.dense,
  SpatialNetwork = feedforward.spatial,
  AlexNet = feedforward.both,
  RecurrentNetwork = recurrent.simple,
  RecurrentLSTMNetwork = recurrent.lstm,
  RecurrentGRUNetwork = recurrent.gru,
  RecurrentFWNetwork = recurrent.fast_weights,
}
