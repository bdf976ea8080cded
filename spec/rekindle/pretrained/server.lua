-- A hub for the specs, on two local ports: th server.lua FOLDER
-- It prints the ports, and serves until it is asked for /quit or is left alone for ten seconds.
-- FOLDER/answer.lua returns the function that answers, and FOLDER/log lists the requests.
local socket = require("socket")

local folder = ...
local listeners = { assert(socket.bind("127.0.0.1", 0)), assert(socket.bind("127.0.0.1", 0)) }
local ports = { (select(2, listeners[1]:getsockname())), (select(2, listeners[2]:getsockname())) }
print(ports[1] .. " " .. ports[2])
io.stdout:flush()

local function read_request(client)
  local method, path = assert(client:receive()):match("^(%u+) (%S+)")
  local request = { method = method, path = path }
  repeat
    local name, value = assert(client:receive()):match("^(.-): (.*)")
    if name then request[name:lower()] = value end
  until not name
  return request
end

while true do
  local listener = socket.select(listeners, nil, 10)[1]
  if not listener then break end
  local client = listener:accept()
  local request = read_request(client)
  if request.path == "/quit" then break end
  request.host = listener == listeners[1] and "hub" or "store"
  request.store = "http://127.0.0.1:" .. ports[2]
  local log = assert(io.open(folder .. "/log", "a"))
  local words = { request.host, request.method, request.path }
  words[#words + 1] = request.range
  words[#words + 1] = request.authorization
  log:write(table.concat(words, " "), "\n")
  log:close()

  local status, headers, body = dofile(folder .. "/answer.lua")(request)
  headers["Content-Length"] = headers["Content-Length"] or #(body or "")
  local lines = { ("HTTP/1.1 %d X"):format(status), "Connection: close" }
  for name, value in pairs(headers) do
    table.insert(lines, name .. ": " .. value)
  end
  client:send(table.concat(lines, "\r\n") .. "\r\n\r\n" .. (request.method == "GET" and body or ""))
  client:close()
end
