-- Files, and the .t7 format.
require("torch.file.classes")
require("torch.file.objects")
require("torch.file.save")
