---This process's place in the job. It is alone until `distributed.init` says otherwise.
---@class rekindle.World
---@field rank integer from 1
---@field size integer
---@field mpi? rekindle.MPI
---@field nccl? rekindle.NCCL
---@field gpu? integer the one that NCCL serves
local world = { rank = 1, size = 1 }

return world
