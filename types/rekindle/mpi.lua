---@meta rekindle.mpi

---Operations start in the same order on every rank, and are complete after `finish`.
---@class rekindle.MPI
local mpi = {}

---@param timeout number seconds
---@return integer rank from 1
---@return integer size
---@return integer local_rank among those on this machine
---@return integer local_size
---@return integer cores of this machine
function mpi.start(timeout) end

---@param tensor torch.Tensor contiguous, on the host
function mpi.sum(tensor) end

---@param tensor torch.Tensor contiguous, on the host
---@param root integer
function mpi.broadcast(tensor, root) end

---Moves the operations along, which MPI does only within its own calls.
function mpi.advance() end

function mpi.finish() end

return mpi
