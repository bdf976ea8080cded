---The interactive session.
local colorize = require("trepl.colorize")
local complete = require("trepl.complete")
local editor = require("trepl.native")
local help = require("trepl.help")
local paths = require("paths")
local sys = require("sys")
local traceback = require("trepl.traceback")

local HISTORY = os.getenv("TH_HISTORY") or paths.concat(paths.home, ".th_history")

---Compiles an expression or, failing that, statements.
---@param text string
---@return function? chunk
---@return string? problem
local function compile(text)
  local source = text:gsub("^%s*=", "")
  local expression, problem = loadstring("return " .. source, "=stdin")
  if expression then -- Passing the values on avoids a tail call, which hides the caller.
    local passed_on = "return (function(...) return ... end)(%s\n)"
    return loadstring(passed_on:format((source:gsub(";%s*$", ""))), "=stdin") or expression
  end
  local statements, other_problem = loadstring(source, "=stdin")
  return statements, tostring(problem):find("'<eof>'$") and problem or other_problem
end

---@param prompt string
---@return string? line nil at the end of the input
local function read_line(prompt)
  io.stdout:flush()
  local line = editor.read_line(prompt, complete)
  if line and line:find("%S") then editor.remember(line, HISTORY) end
  return line
end

---Reads lines until they make a whole command.
---@return string?
local function read_command()
  local text = read_line("th> ")
  while text and not text:find("^%s*[?$]") do
    local chunk, problem = compile(text)
    if chunk or not tostring(problem):find("'<eof>'$") then break end
    local more = read_line("..> ")
    if not more then break end
    text = text .. "\n" .. more
  end
  return text
end

---Keeps a command's results in `_LAST` and `_RESULTS`, and prints them.
---@param quiet boolean
---@param ... any
local function show_results(quiet, ...)
  local first = ...
  if select("#", ...) == 0 then return end
  rawset(_G, "_LAST", first)
  table.insert(rawget(_G, "_RESULTS"), first)
  if not quiet then print(...) end
end

---@param text string
local function execute(text)
  local sign, rest = text:match("^%s*([?$]?)%s*(.-)%s*$")
  if sign == "?" then return print(help(rest)) end
  if sign == "$" then return show_results(false, sys.execute(rest)) end
  if rest == "" then return end
  local chunk, problem = compile(text)
  if not chunk then return print(colorize.red(tostring(problem))) end
  local started = sys.clock()
  local results = require("pl.utils").pack(xpcall(chunk, traceback))
  local seconds = sys.clock() - started
  if not results[1] then return print(colorize.red(results[2] or "error")) end
  show_results(rest:sub(-1) == ";", unpack(results, 2, results.n))
  print(colorize.Black(("[%.4fs]"):format(seconds)))
end

---@return boolean more
local function step()
  local text = read_command()
  if not text or text:find("^%s*exit%s*$") then return false end
  execute(text)
  return true
end

---Runs the session until Ctrl-D or `exit`. Ctrl-C drops the line, or stops what is running.
return function()
  require("th.native").watch_session()
  rawset(_G, "_RESULTS", rawget(_G, "_RESULTS") or {})
  editor.load_history(HISTORY)
  local startup = os.getenv("TREPLSTARTUP")
  if startup then execute(("dofile(%q);"):format(startup)) end
  repeat
    local ok, result = pcall(step)
    if not ok then print(result == "interrupted!" and "" or colorize.red(tostring(result))) end
  until not result
  print()
end
