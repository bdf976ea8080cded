---`save` and `load` that share tensors and storages. What is saved can be loaded once.
return require("threads.transfer").scheme("threads.sharedserialize")
