---nn.DAG is part of nn. This package serves the scripts that require it by its own name.
return require("nn")
