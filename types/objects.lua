---@meta

---A strided view of a storage. Its methods are native, and docs/tensors.md lists them.
---@class torch.Tensor
---@field [any] any
---@operator add(any): torch.Tensor
---@operator sub(any): torch.Tensor
---@operator mul(any): any
---@operator div(any): torch.Tensor
---@operator mod(any): torch.Tensor
---@operator unm: torch.Tensor
---@operator len: torch.Storage

---A flat array of one element type on one device.
---@class torch.Storage
---@field [any] any
---@operator len: integer
