local files = require("spec.support.files")
local hub = require("rekindle.pretrained.hub")
local lfs = require("lfs")
local paths = require("paths")
local quote = require("pl.utils").quote_arg
local shell = require("spec.support.shell")
local socket = require("socket")

local SERVER = paths.thisfile("server.lua")
local COMMIT, NEXT_COMMIT = ("a"):rep(40), ("b"):rep(40)
local TEXT = "hello world\n"
local GIT_HASH = "3b18e512dba79e4c8300dd08aeb37f8e728b8dad"
local SHA256 = "a948904f2f0f479b8f8197694b30184b0d2ed1c1cd2a1ec0fb85d299a192a447"

-- The server's usual answer, after `fault` has had its say.
local ANSWER = [[return function(request)
  local status, body = 200, %q
  local headers = { ["X-Repo-Commit"] = %q, ETag = '"%s"' }
  local is_get, from = request.method == "GET", tonumber((request.range or ""):match("%%d+"))
  if request.path:find("absent") then status, headers["X-Error-Code"] = 404, "EntryNotFound" end
  if from then status, body = 206, body:sub(from + 1) end
  %s
  return status, headers, body
end]]

describe("rekindle.pretrained.hub", function()
  local getenv, home, server, port, folder, environment, model = os.getenv

  local function answer(fault)
    files.write(home .. "/answer.lua", ANSWER:format(TEXT, COMMIT, GIT_HASH, fault or ""))
    files.write(home .. "/log", "")
  end

  local function log()
    return files.read(home .. "/log")
  end

  local function read(name, options)
    return hub.open("org/model", options):read(name or "a.txt")
  end

  setup(function()
    home = files.new_folder()
    server = io.popen(quote({ shell.th, SERVER, home }))
    port = server:read():match("%d+")
    os.getenv = function(name) -- luacheck: ignore 122
      if name:find("^HF_") or name:find("^HUGGING") then return environment[name] end
      return getenv(name)
    end
  end)
  teardown(function()
    os.getenv = getenv -- luacheck: ignore 122
    socket.connect("127.0.0.1", port):send("GET /quit HTTP/1.1\r\n\r\n")
    server:close()
    files.remove_folder(home)
  end)
  files.scratch(function(path)
    folder, model = path, path .. "/hub/models--org--model"
    environment = { HF_HOME = folder, HF_ENDPOINT = ("http://127.0.0.1:%d/"):format(port) }
    answer()
  end)

  it("reads a folder's files", function()
    files.write(folder .. "/config.json", '\239\187\191{"size": 3}')
    files.write(folder .. "/broken.json", "<html>")
    local repository = hub.open(folder)
    assert.same({ size = 3 }, repository:json("config.json"))
    assert.is_nil(repository:find("other"))
    files.refuses("has no other", repository.path, repository, "other")
    files.refuses("broken.json is not a JSON object", repository.json, repository, "broken.json")
    files.refuses("give its folder", hub.open, folder .. "/config.json")
  end)

  it("downloads once, into the layout of Hugging Face's cache", function()
    local path = hub.open("org/model"):path("sub/a b.txt")
    assert.equal(("%s/snapshots/%s/sub/a b.txt"):format(model, COMMIT), path)
    assert.equal("../../../blobs/" .. GIT_HASH, lfs.symlinkattributes(path).target)
    assert.equal(COMMIT, files.read(model .. "/refs/main"))
    answer()
    assert.equal(TEXT, read("sub/a b.txt"))
    assert.equal("hub HEAD /org/model/resolve/main/sub/a%20b.txt\n", log())
  end)

  it("asks for a revision, and not at all for a cached commit", function()
    read("a.txt", { revision = "refs/pr/1" })
    assert.matches("/resolve/refs%2Fpr%2F1/a.txt", log(), 1, true)
    answer()
    assert.equal(TEXT, read("a.txt", { revision = COMMIT }))
    assert.equal("", log())
  end)

  it("keeps to one commit when the branch moves", function()
    local repository = hub.open("org/model")
    repository:path("a.txt")
    answer(
      ("if request.path:find('main') then headers['X-Repo-Commit'] = %q end"):format(NEXT_COMMIT)
    )
    assert.matches(COMMIT, repository:path("b.txt"))
    assert.matches(NEXT_COMMIT, hub.open("org/model"):path("b.txt"))
  end)

  it("tells a missing file from a failure", function()
    local repository = hub.open("org/model")
    assert.is_nil(repository:find("absent"))
    assert.is_true(paths.filep(("%s/.no_exist/%s/absent"):format(model, COMMIT)))
    answer("status = 503")
    files.refuses("answered 503", repository.find, repository, "b.txt")
    answer("status = 401")
    files.refuses("HF_TOKEN", read)
    answer("status, headers['X-Error-Code'] = 404, 'RevisionNotFound'")
    files.refuses("no such revision", read)
  end)

  it("uses the cache when offline, or when the hub is down", function()
    read()
    answer("status = 503")
    assert.equal(TEXT, read())
    answer()
    environment.HF_HUB_OFFLINE = "1"
    assert.equal(TEXT, read())
    assert.is_nil(hub.open("org/model"):find("b.txt"))
    files.refuses("HF_HUB_OFFLINE is set", read, "b.txt")
    files.refuses("not in the cache", read, "a.txt", { revision = "v2" })
    assert.equal("", log())
  end)

  it("resumes after each broken connection", function()
    answer("if is_get then headers['Content-Length'], body = #body, body:sub(1, 2) end")
    assert.equal(TEXT, read())
    assert.matches("bytes=10-", log(), 1, true)
  end)

  it("resumes in a later run", function()
    answer([[if is_get then headers["Content-Length"], body = 12, from and "" or "hello" end]])
    files.refuses("cannot download a.txt of org/model", read)
    answer()
    assert.equal(TEXT, read())
    assert.matches("GET /org/model/resolve/main/a.txt bytes=5-", log(), 1, true)
  end)

  for what, case in pairs({
    ["the server ignores ranges"] = { "hello", ("status, body = 200, %q"):format(TEXT) },
    ["the partial file is wrong"] = { "jello" },
    ["the partial file is too long"] = { TEXT .. "!", "if from then status = 416 end" },
  }) do
    it("starts again if " .. what, function()
      paths.mkdir(model .. "/blobs")
      files.write(("%s/blobs/%s.incomplete"):format(model, GIT_HASH), case[1])
      answer(case[2])
      assert.equal(TEXT, read())
    end)
  end

  for cause, fault in pairs({
    ["its hash is"] = "if is_get then body = body:upper() end",
    ["a web page"] = "headers.ETag, body = 'plain', '<html>Log in</html>'",
    ["not from a model hub"] = "headers, body = {}, '<html>Log in</html>'",
    ["more than the file's 12 bytes"] = "if is_get then body = body:rep(2) end",
    ["answered 500"] = "if is_get then status = 500 end",
    ["too many redirects"] = "status, headers.Location = 302, request.path",
    ["no valid commit"] = "headers['X-Repo-Commit'] = '../../escaped'",
    ["and ETag"] = "headers.ETag = '../../escaped'",
  }) do
    it("caches nothing when it fails with: " .. cause, function()
      answer(fault)
      files.refuses(cause, read)
      assert.equal("", files.shell("find %s -type l -o -type f -size +0", folder))
      answer()
      assert.equal(TEXT, read())
    end)
  end

  it("sends the token to the hub, and not to where it redirects", function()
    files.write(folder .. "/token", "stored\n")
    answer(([[if request.host == "hub" then
      status, headers.Location, body = 302, request.store .. "/blob", "moved"
      headers["X-Linked-Etag"], headers["X-Linked-Size"] = '"%s"', 12
    end]]):format(SHA256))
    assert.equal(TEXT, read())
    assert.matches("GET /org/model/resolve/main/a.txt Bearer stored\nstore GET /blob\n$", log())
    assert.is_true(paths.filep(model .. "/blobs/" .. SHA256))
    environment.HF_TOKEN = "given"
    read()
    assert.matches("Bearer given\n$", log())
  end)

  it("refuses names that lead elsewhere", function()
    for _, name in ipairs({ "../x", "/x", "a/../../x", "a\0b", "" }) do
      files.refuses("is not the name of a file within", read, name)
    end
    files.refuses("is not a revision", read, "a.txt", { revision = "../x" })
    files.refuses("neither a folder nor", hub.open, "org/../x")
    assert.equal("", log())
  end)
end)
