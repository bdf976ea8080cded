-- usage: th spec/fuzz/text/seeds.lua FOLDER
-- Writes small files of texts, each after a line with its task and its format.
local files = require("spec.support.files")

local TURNS = '{"role":"user","content":"a b"},{"role":"assistant","content":"b"}'

for i, seed in ipairs({
  "language lines\na b\r\n\nab ab ab ab ab ab ab ab ab ab\n",
  'language jsonl\n{"text":"a \\u00e9"}\n{"text":"b","other":[1,null]}\n',
  'classes csv\n\239\187\191id;label;text\r\n1;good;"a ""b"""\r\n2;7;"b\na"\r\n',
  'classes jsonl\n{"text":"a","label":true}\n{"text":"b","label":2}\n',
  "scores csv\nsep=|\ntext|pair|label\na|b a|0.5\nb||-2e3\n",
  ('chat jsonl\n{"messages":[%s]}\n{"messages":[%s,%s]}\n'):format(TURNS, TURNS, TURNS),
  "answers csv\ntext\tlabel\na\tb b\n",
}) do
  files.write(arg[1] .. "/" .. i, seed)
end
