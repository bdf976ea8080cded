---XLM-R differs from RoBERTa only in its vocabulary and in the names of its classes.
local roberta = require("rekindle.pretrained.families.roberta")

return require("pl.tablex").union(roberta, { name = "XLMRoberta" })
