---Layers that regroup, pick and reduce. Dimensions count from 1, and negative ones from the end.
require("nn.reshaping.regrouping")
require("nn.reshaping.picking")
require("nn.reshaping.combining")
require("nn.reshaping.reducing")
require("nn.reshaping.gradients")
