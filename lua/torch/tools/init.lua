-- What scripts use around their computation: timers, options and tests.
require("torch.tools.timer")
require("torch.tools.cmdline")
require("torch.tools.tester")
require("torch.tools.assertions")
