"""Other processes, and what `torch.distributed` has of them.

`launchers` finds the job (`jobs`) of this process or of a `DeviceMesh` (`meshes`). Without MPI its
processes find each other in a store (`stores`), and `gloo` carries their messages. `dtensors` says
how a DTensor is cut, and `wrappers` deals with what DDP and FSDP do to a module.
"""
