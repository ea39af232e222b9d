"""The only reader of PyMC's and PyTensor's internals: it turns a model into factors."""
