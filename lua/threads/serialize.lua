---`save` and `load` that copy tensors and storages.
return require("threads.transfer").scheme("threads.serialize")
